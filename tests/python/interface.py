"""Lists the public interface as facts, one a line, each of which a program may rely on.

    PYTHONPATH=build/dev/python python tests/python/interface.py

adds the new facts to interface.txt. It removes none, and after a release nobody may.
"""

import dis
import enum
import importlib
import inspect
import json
import pkgutil
import re
import tempfile
from pathlib import Path

import numpy as np
from command_line import Command
from small_models import identity

import runnel
from runnel import _native

HEADER = Path(__file__).parents[2] / "include" / "runnel.h"
RECORD = Path(__file__).with_name("interface.txt")


def parameter_types(parameters):
    return ", ".join(re.sub(r"(?<=[ *])\w+$", "", p.strip()).strip() for p in parameters.split(","))


def c_facts(header):
    text = " ".join(re.sub(r"/\*.*?\*/|^#.*?$", "", header, flags=re.S | re.M).split())
    for head, parameters in re.findall(r"(?:RN_API|typedef) ([\w *]+)\(([^)]*)\);", text):
        yield f"c {head}({parameter_types(parameters)})"
    for name, value in re.findall(r"\b(RN_\w+) = (\d+)", text):
        yield f"c {name} = {value}"
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text):
        for place, member in enumerate(body.split(";")[:-1]):
            yield f"c {name} member {place}: {member.strip()}"


def option_facts():
    for name, is_list in _native.list_options():
        yield f"option {name}{' (a list)' if is_list else ''}"


def flag_facts(command):
    options = {"--" + name.replace("_", "-") for name, _ in _native.list_options()}
    for name in re.findall(r"^  (\w+) ", command("--help").stdout, re.M):
        rows = re.findall(r"^ +(-\w)?,? (--[\w-]+)", command(name, "--help").stdout, re.M)
        flags = {flag for row in rows for flag in row if flag}
        if options <= flags:
            flags = flags - options | {"--OPTION"}
        yield from (f"command {name} {flag}" for flag in flags)


def key_paths(document, path):
    if isinstance(document, list):
        for item in document:
            yield from key_paths(item, path)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"{path}.{key}"
            yield from key_paths(value, f"{path}.{key}")


def json_facts(command):
    command.use(identity(np.float32, [1, 2]))
    np.save(command.folder / "x.npy", np.float32([[1, 2]]))
    (command.folder / "labels.txt").write_text("ant\nbee\n")
    yield from key_paths(json.loads(command("devices", "--json").stdout), "json devices")
    for name, *words in [
        ("inspect",),
        ("inspect", "--axis=x:1"),
        ("run", "x.npy", "--labels=labels.txt"),
        ("stream", "x.npy", "--axis=x:1"),
        ("bench", "--runs=1"),
        ("verify",),
    ]:
        yield from key_paths(command.report(name, *words), f"json {name}")


def call_facts(name, function):
    """Each parameter, with its place unless it is a keyword only."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # written in C
        return
    for place, parameter in enumerate(p for p in parameters if p.name != "self"):
        where = "" if parameter.kind >= parameter.KEYWORD_ONLY else f"{place}: "
        yield f"python {name}({where}{parameter.name})"


def assigned_attributes(method):
    return [step.argval for step in dis.get_instructions(method) if step.opname == "STORE_ATTR"]


def python_facts(name, value):
    yield f"python {name}"
    if isinstance(value, enum.EnumMeta):
        yield from (f"python {name}.{member.name} = {member.value}" for member in value)
    elif inspect.isclass(value):
        yield from (f"python {name}.{field}" for field in inspect.get_annotations(value))
        if "__init__" in vars(value):
            yield from call_facts(name, value)
            attributes = [word for word in assigned_attributes(value.__init__) if word[0] != "_"]
            yield from (f"python {name}.{attribute}" for attribute in attributes)
        for member in (member for member in vars(value) if not member.startswith("_")):
            yield from python_facts(f"{name}.{member}", getattr(value, member))
    elif callable(value):
        yield from call_facts(name, value)


def package_facts():
    for name in runnel.__all__:
        yield from python_facts(name, getattr(runnel, name))
    for module in pkgutil.iter_modules(runnel.__path__):
        if not module.name.startswith("_"):  # these follow other projects' interfaces
            importlib.import_module(f"runnel.{module.name}")
            yield f"python {module.name}"


def present_facts(folder):
    command = Command(folder)
    return {
        *c_facts(HEADER.read_text()),
        *option_facts(),
        *flag_facts(command),
        *json_facts(command),
        *package_facts(),
    }


def recorded_facts():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        facts = recorded_facts() | present_facts(Path(folder))
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
