"""Text from a decoder-only language model."""

import importlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._error import Error, Status
from ._model import Model, Port
from ._session import Session

Prompt: TypeAlias = str | Sequence[Mapping[str, str]] | Sequence[int]

# The CPU takes a prompt in parts of this length, since a run makes logits for each of its tokens.
_PROMPT_PART = 256

_MODEL_FILES = ("model.onnx", "onnx/model.onnx")
_TENSE = re.compile(r"(past|present)(_key_values?)?")


def _needed(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise Error(f"this needs {error.name}: pip install 'runnel-nn[text]'") from error


def _state_pairs(model: Model) -> dict[str, str]:
    """From each output such as present.0.key to its input, such as past_key_values.0.key."""
    presents = {_TENSE.sub("", p.name): p.name for p in model.outputs if "present" in p.name}
    pairs = {}
    for past in (p.name for p in model.inputs if "past" in p.name):
        if _TENSE.sub("", past) not in presents:
            raise Error(f"no output is the present of the input '{past}'", Status.UNSUPPORTED)
        pairs[presents[_TENSE.sub("", past)]] = past
    if not pairs:
        raise Error("the model has no past inputs: export it with its cache", Status.UNSUPPORTED)
    return pairs


def _empty_state(port: Port) -> NDArray[Any]:
    """Zeros for one sequence that has no tokens yet."""
    if port.shape is None:
        raise Error(f"the input '{port.name}' has no declared shape", Status.UNSUPPORTED)
    free = [axis for axis, extent in enumerate(port.shape) if extent < 0]
    shape = [max(extent, 0) for extent in port.shape]
    if free and (len(free) > 1 or free[0] == 0):
        shape[free[0]] = 1
    if port.type == "bfloat16":
        _needed("ml_dtypes")  # which gives NumPy that name
    return np.zeros(shape, port.type)


def _step_input(port: Port, tokens: Sequence[int], past: int) -> NDArray[Any]:
    positions = np.arange(past, past + len(tokens))
    match port.name:
        case "input_ids":
            value: Any = [tokens]
        case "attention_mask":
            return np.ones((1, past + len(tokens)), port.type)
        case "position_ids" if port.shape and len(port.shape) == 3:  # text is alike on all axes
            value = np.tile(positions, (port.shape[0] if port.shape[0] > 0 else 3, 1, 1))
        case "position_ids":
            value = [positions]
        case "cache_position":
            value = positions
        case "use_cache_branch":
            value = [past > 0]
        case "num_logits_to_keep" | "logits_to_keep":
            value = 1
        case _:
            raise Error(f"there is no rule for the input '{port.name}'", Status.UNSUPPORTED)
    return np.asarray(value, port.type)


@dataclass
class _Sampler:
    temperature: float
    top_k: int
    top_p: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise Error("temperature and top_k cannot be negative, and top_p lies in (0, 1]")

    def pick(self, logits: NDArray[Any]) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise Error("the model's logits are not finite", Status.MODEL)
        if self.temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if 0 < self.top_k < len(logits):
            tokens = np.argpartition(logits, -self.top_k)[-self.top_k :]
        if self.top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens])]
        scores = logits[tokens].astype(np.float64) - float(logits[best])
        totals = np.exp(scores / self.temperature).cumsum()
        last = totals.searchsorted(self.top_p * totals[-1])
        return int(tokens[totals.searchsorted(self.rng.random() * totals[last], side="right")])


class LanguageModel:
    """An exported decoder with its tokenizer, which continues one prompt at a time.

    `path` is an ONNX file or its folder. `capacity` bounds a prompt and its continuation together.
    `tokenizer` is a tokenizers.Tokenizer or its file; by default the one beside the model.
    `prompt_part` is the most tokens of a prompt that one run takes. Other keywords are session
    options.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        *,
        capacity: int = 4096,
        tokenizer: Any = None,
        prompt_part: int | None = None,
        **options: object,
    ) -> None:
        if prompt_part is not None and prompt_part < 1:
            raise Error("prompt_part must be at least 1")
        self._capacity, self._prompt_part = capacity, prompt_part
        file = Path(path)
        if file.is_dir():
            files = [file / name for name in _MODEL_FILES]
            file = next(filter(Path.exists, files), files[0])
        self._folders = [file.parent, *[file.parent.parent] * (file.parent.name == "onnx")]
        self._tokenizer = tokenizer
        model = Model(file, **options)
        pairs = _state_pairs(model)
        self._empty = {p.name: _empty_state(p) for p in model.inputs if p.name in pairs.values()}
        self._fed = [p for p in model.inputs if p.name not in self._empty]
        self._turn = 0
        self.session = Session(model, device, state=pairs, capacity=capacity, **options)

    def _find(self, name: str) -> Path | None:
        return next((f / name for f in self._folders if (f / name).exists()), None)

    def _settings(self, name: str) -> dict[str, Any]:
        file = self._find(name)
        return dict(json.loads(file.read_bytes())) if file else {}

    @cached_property
    def tokenizer(self) -> Any:
        source = self._tokenizer or self._find("tokenizer.json")
        if source is None:
            raise Error(f"there is no tokenizer.json in {self._folders[-1]}", Status.FILE)
        if not isinstance(source, str | os.PathLike):
            return source
        return _needed("tokenizers").Tokenizer.from_file(os.fspath(source))

    def _end_tokens(self) -> list[int]:
        for settings in (
            self._settings("genai_config.json").get("model", {}),
            self._settings("generation_config.json"),
            self._settings("config.json"),
        ):
            if (ends := settings.get("eos_token_id")) is not None:
                return ends if isinstance(ends, list) else [ends]
        return []

    def _chat_text(self, messages: Sequence[Any]) -> str:
        settings, file = self._settings("tokenizer_config.json"), self._find("chat_template.jinja")
        template = file.read_text("utf-8") if file else settings.get("chat_template")
        if not isinstance(template, str):
            raise Error("the model has no chat template: give the prompt as text")

        def refuse(message: str) -> None:
            raise Error(f"the chat template says: {message}")

        names = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and token
        }
        environment = _needed("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        render = environment.from_string(template).render
        return str(
            render(names, messages=messages, add_generation_prompt=True, raise_exception=refuse)
        )

    def _encode(self, prompt: Prompt) -> list[int]:
        items: Any = prompt
        if isinstance(prompt, str):
            items = self.tokenizer.encode(prompt).ids
        elif len(prompt) > 0 and isinstance(prompt[0], Mapping):
            items = self.tokenizer.encode(self._chat_text(prompt), add_special_tokens=False).ids
        if len(items) == 0:
            raise Error("the prompt has no tokens")
        return [int(token) for token in items]

    def _run(self, tokens: Sequence[int], past: int, outputs: Iterable[str]) -> dict[str, Any]:
        inputs = {port.name: _step_input(port, tokens, past) for port in self._fed}
        return self.session.run(inputs if past else inputs | self._empty, outputs)

    def _read(self, tokens: Sequence[int]) -> None:
        """Fills the caches from empty."""
        self.session.reset()
        usual = _PROMPT_PART if self.session.device == "cpu" else self._capacity
        step = self._prompt_part or usual
        for past in range(0, len(tokens), step):
            try:
                self._run(tokens[past : past + step], past, [])
            except Error as error:
                if past == 0 or self._prompt_part or error.status != Status.MODEL:
                    raise
                self._prompt_part = self._capacity  # some exports take only one token after a past
                self._read(tokens)
                return

    def _continue(
        self, prompt: list[int], count: int, sampler: _Sampler, stop: Collection[int]
    ) -> Iterator[int]:
        turn = self._turn = self._turn + 1
        self._read(prompt[:-1])
        past, token = len(prompt) - 1, prompt[-1]
        for position in range(past, past + count):
            if turn != self._turn:
                raise Error("the model has begun another prompt since this one")
            token = sampler.pick(self._run([token], position, ["logits"])["logits"].reshape(-1))
            if token in stop:
                return
            yield token

    def generate_tokens(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: Collection[int] | None = None,
    ) -> Iterator[int]:
        """Yields the tokens that follow a text, a list of chat messages or a list of tokens.

        A temperature of 0 is greedy. It ends before any token in `stop`, by default the model's.
        """
        sampler = _Sampler(temperature, top_k, top_p, np.random.default_rng(seed))
        ends = self._end_tokens() if stop is None else stop
        return self._continue(self._encode(prompt), max_tokens, sampler, ends)

    def generate(self, prompt: Prompt, **settings: Any) -> Iterator[str]:
        """As generate_tokens(), but yields each piece of text once its characters are whole."""
        ids, tokenizer = self._encode(prompt), self.tokenizer
        stream = _needed("tokenizers").decoders.DecodeStream(ids, skip_special_tokens=True)
        pieces = (stream.step(tokenizer, token) for token in self.generate_tokens(ids, **settings))
        return filter(None, pieces)


def generate(
    path: str | os.PathLike[str], prompt: Prompt, device: str = "auto", **settings: Any
) -> Iterator[str]:
    """Loads a model and yields the text that follows the prompt, as it comes.

    The keywords are those of LanguageModel and of its generate_tokens().
    """
    sampling = settings.keys() & (LanguageModel.generate_tokens.__kwdefaults__ or {})
    model = LanguageModel(path, device, **{k: settings[k] for k in settings.keys() - sampling})
    return model.generate(prompt, **{name: settings[name] for name in sampling})
