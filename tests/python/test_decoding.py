"""State that grows within a capacity, and the token loops on top of it, against ONNX Runtime."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from command_line import BUILD
from decoders import ROOM, VOCABULARY, Peer, decoder, pairs_of
from onnx import helper, parser
from onnx_models import assert_close, make_graph, make_model
from suite.graph import Graph
from test_devices import check_gpu

import runnel

GROWING = ["grouped", "given_total", "concat", "attention", "hybrid"]


class Conversation:
    """Feeds random tokens to a session and to the peer."""

    def __init__(self, kind, device, capacity, batch=1, **options):
        self.kind, self.batch, self.model = kind, batch, decoder(kind)
        self.rng = np.random.default_rng(1)
        state = pairs_of(kind)
        self.session = runnel.Session(self.model, device, state=state, capacity=capacity, **options)
        self.reset()

    def reset(self):
        self.session.reset()
        self.peer, self.length = Peer(self.model, pairs_of(self.kind), self.batch), 0

    def inputs(self, tokens):
        total = self.length + tokens
        mask = np.ones((self.batch, ROOM if self.kind == "scatter" else total), np.int64)
        mask[:, total:] = 0
        if self.kind in ("concat", "attention"):
            mask[1:, 1:2] = 0
        ids = self.rng.integers(0, VOCABULARY, (self.batch, tokens))
        given = {"given_total": np.array(total, np.int32)} if self.kind == "given_total" else {}
        return {"input_ids": ids, "attention_mask": mask} | given

    def say(self, *counts, outputs=None):
        for tokens in counts:
            inputs = self.inputs(tokens)
            got, want = self.session.run(inputs, outputs), self.peer.run(inputs)
            assert list(got) == (outputs or list(want))
            for name in got:
                assert_close(got[name], want[name])
            self.length += tokens

    def plans(self):
        return self.session.plan()["plans_built"]

    def steps(self):
        return [step["op"] for step in self.session.plan()["steps"]]


@pytest.mark.parametrize("kind", ["grouped", "concat"])
def test_a_thousand_tokens_build_one_plan(kind, chosen_device):
    talk = Conversation(kind, chosen_device, capacity=1005)
    talk.say(5)
    talk.say(*[1] * 1000, outputs=["logits"])
    assert talk.plans() == 2
    assert talk.steps().count("overwrite") == 2
    assert talk.steps().count("attention") in (1, 2)  # a GPU merges in a step of its own


@pytest.mark.parametrize("kind", GROWING)
def test_prompts_may_come_between_tokens(kind, each_device):
    talk = Conversation(kind, each_device, capacity=64)
    talk.say(4, 1, 1, 3, 1, 1, 3, 1)
    plans = talk.plans()
    talk.say(1, 3, 1)
    talk.reset()
    talk.say(4, 3, *[1] * 57)
    assert talk.plans() == plans
    talk.reset()
    talk.say(1, 1, 1, 20, 1)


@pytest.mark.parametrize("kind", [*GROWING, "scatter"])
def test_a_batch_decodes(kind, each_device):
    talk = Conversation(kind, each_device, capacity=ROOM, batch=3)
    talk.say(3, 1)
    plans = talk.plans()
    talk.say(*[1] * (ROOM - 4))
    assert talk.plans() == plans


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["concat", "hybrid", "scatter"])
def test_decoding_on_a_gpu(kind, gpu):
    talk = Conversation(kind, gpu, capacity=ROOM, strict=True)
    talk.say(1, 1, 1)
    plans = talk.plans()
    talk.say(*[1] * (ROOM - 3))
    assert talk.plans() == plans


@pytest.mark.parametrize("kind", GROWING)
def test_running_past_the_capacity_leaves_the_state_intact(kind, chosen_device):
    talk = Conversation(kind, chosen_device, capacity=10)
    message = r"state 'past_key_values.0.key' would grow to a length of 11, but its capacity is 10"
    for said, refused in [(0, 11), (6, 5), (1, 4), (1, 3), (1, 2), (1, 1)]:
        talk.say(*[said] * (said > 0))
        with pytest.raises(runnel.Error, match=message) as failure:
            talk.session.run(talk.inputs(refused))
        assert failure.value.status == runnel.Status.ARGUMENT


def test_a_fixed_cache_refuses_what_does_not_fit():
    talk = Conversation("scatter", "cpu", capacity=ROOM)
    talk.say(ROOM - 2, 1)
    inputs = talk.inputs(2)
    inputs["attention_mask"][0, 0] = 2
    with pytest.raises(runnel.Error, match="2 positions from 39 on into a cache of 40"):
        talk.session.run(inputs)
    with pytest.raises(runnel.Error, match="reset the session"):
        talk.say(1)
    talk.reset()
    talk.say(3, 1)


@pytest.mark.parametrize("value", ["0", "-3", "many", str(2**40)])
def test_a_capacity_is_a_modest_positive_number(value):
    with pytest.raises(runnel.Error, match="option 'capacity' cannot be"):
        runnel.Session(decoder("grouped"), capacity=value)


def test_outputs_are_chosen_by_name():
    talk = Conversation("grouped", "cpu", capacity=8)
    with pytest.raises(runnel.Error, match="nonsense"):
        talk.session.run(talk.inputs(2), ["nonsense"])
    talk.say(2, 1, outputs=["present.0.value"])
    assert talk.session.run(talk.inputs(1), []) == {}


def check_kernels(device):
    """A cache that is written in place and read in several shares, and one that is copied."""
    talk = Conversation("grouped", device, capacity=200, strict=True)
    talk.say(70, 1, 1, 1)
    assert {"attention", "overwrite"} <= {step["kernel"] for step in talk.session.plan()["steps"]}
    check_fusions(device)


def steps_of(name, seed, device):
    graph = Graph(name, seed)
    return check_gpu(graph, device, graph.runs(repeats=1)).plan()["steps"]


def check_fusions(device):
    """A token's norms and rotations are no launches of their own."""
    for seed in (3, 4):  # an RMS norm, and a layer norm
        kernels = [step["kernel"] for step in steps_of("normed_vector", seed, device)]
        assert sorted(kernels) == ["matvec", "packed_matvec"]
    steps = steps_of("attention_over_a_cache", 1, device)
    assert max(step["flops"] for step in steps if step["op"] in ("map", "copy")) < 64


@pytest.mark.slow
def test_fusions_on_a_gpu(gpu):
    check_fusions(gpu)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="no Oclgrind")
def test_oclgrind_finds_no_race():
    command = ["oclgrind", "--data-races", "--uniform-writes", "--check-api", "--max-wgsize", "64"]
    environment = os.environ | {"RUNNEL_OPENCL_FAMILY": "nvidia"}
    command += [sys.executable, __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    findings = re.sub(r"\d+ warnings? generated\.\n", "", done.stderr)  # the compiler's count
    assert (done.returncode, findings) == (0, "")


def check_halves(device):
    """The matrix unit takes a prompt's attention, however the file gives it."""
    for kind in ("grouped", "concat"):
        talk = Conversation(kind, device, capacity=64, precision="f16", strict=True)
        for tokens, kernel in [(20, "mma_attention"), (1, "attention"), (1, "attention")]:
            inputs = talk.inputs(tokens)
            assert_close(talk.session.run(inputs)["logits"], talk.peer.run(inputs)["logits"], 0.05)
            assert kernel in [step["kernel"] for step in talk.session.plan()["steps"]]
            talk.length += tokens


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_kernels, check_halves])
def test_on_the_cuda_simulator(check, simulated):
    simulated.submit(check, "cuda").result()


def check_large_scores(device):
    """Products of 2^18 overflow a half, though the scaled scores do not."""
    x = np.full((1, 2, 20, 16), 128, np.float16)
    v = np.random.default_rng(0).standard_normal((1, 1, 20, 16)).astype(np.float16)
    inputs = {"q": x, "k": x[:, :1], "v": v}
    node = helper.make_node("Attention", list(inputs), ["y"], scale=2.0**-16)
    session = runnel.Session(
        make_model(make_graph([node], inputs, ["y"]), 23).SerializeToString(), device
    )
    expected = np.broadcast_to(v.mean(2, np.float32, keepdims=True), x.shape)
    np.testing.assert_allclose(session.run(inputs)["y"], expected, atol=2e-3)
    return [step["kernel"] for step in session.plan()["steps"]]


def test_scores_do_not_overflow_a_half(each_device):
    check_large_scores(each_device)


@pytest.mark.slow
def test_scores_do_not_overflow_a_half_on_a_gpu(gpu):
    check_large_scores(gpu)


@pytest.mark.slow
def test_the_matrix_unit_takes_attention_in_halves(simulated):
    assert simulated.submit(check_large_scores, "cuda").result() == ["mma_attention"]


@pytest.mark.parametrize("seed", range(20))
def test_the_cpu_fuses_spelled_out_attention(seed):
    graph = Graph("spelled_out_attention", seed)
    session = runnel.Session(graph.model().SerializeToString(), "cpu")
    session.run(next(graph.runs()))
    steps = [step for step in session.plan()["steps"] if step["op"] in ("attention", "softmax")]
    assert [step["kernel"].split()[0] for step in steps] == ["attention"]


# ---- Other uses of the length ----

# Each makes `y` from `all`, the state [2, length, 3] with the new row behind it. The number is how
# many plans 40 rows may take, or None if the graph cannot take its length as data.
USES = {
    "mean": (3, "y = ReduceMean(all, axis1)"),
    "extremes": (3, "a = ReduceMax(all, axis1) b = ReduceMin(all, axis1) y = Sub(a, b)"),
    "best": (3, "y = ArgMax<axis = 1>(all)"),
    "last_best": (None, "y = ArgMax<axis = 1, select_last_index = 1>(all)"),
    "softmax": (3, "y = Softmax<axis = 1>(all)"),
    "products": (3, "t = Transpose<perm = [0, 2, 1]>(all) y = MatMul(t, all)"),
    "square": (None, "t = Transpose<perm = [0, 2, 1]>(all) y = MatMul(all, t)"),
    "sums_from_the_end": (3, "y = CumSum<reverse = 1>(all, one)"),
    "flipped": (3, "y = Slice(all, back, far_back, axis1, back)"),
    "picked": (3, "i = Constant<value = int64[2] {-1, 0}>() y = Gather<axis = 1>(all, i)"),
    "window": (9, "s = Constant<value = int64[1] {-5}>() y = Slice(all, s, far, axis1)"),
    "prefixed": (3, "y = Concat<axis = 1>(row, all, row)"),
    "padded": (3, "p = Constant<value = int64[6] {0, 1, 0, 0, 2, 1}>() y = Pad(all, p)"),
    "flattened": (3, "f = Reshape(all, back) c = CumSum(f, zero) y = ReduceMax(c)"),
    "scaled": (3, "n = Cast<to = 1>(length) r = Sqrt(n) y = Div(row, r)"),
    "normalised": (None, "y = InstanceNormalization(turned, ones, ones)"),
    "every_other": (None, "y = Slice(all, first, far, axis1, two)"),
    "sorted": (None, "y, i = TopK<axis = 1>(all, axis1)"),
    "by_data": (None, "p = Relu(all) i = NonZero(p) y = Shape(i)"),
    "late_branch": (4, "c = Less(length, twenty) BRANCH"),
    "lone_branch": (5, "c = Equal(length, twenty) BRANCH"),
    "periodic_branch": (None, "m = Mod(length, thirteen) c = Equal(m, zero) BRANCH"),
}

BRANCH = """y = If(c) <then_branch = a () => (t) { t = Neg(row) },
                       else_branch = b () => (e) { e = Abs(row) }>"""

USE_FRAME = """
<ir_version: 10, opset_import: ["": 21]>
use (float[2, 1, 3] row, float[2, past, 3] kept) => (y, all)
<int64 zero = {0}, int64 one = {1}, int64 thirteen = {13}, int64 twenty = {20},
 int64[1] first = {0}, int64[1] axis1 = {1}, int64[1] two = {2}, int64[1] back = {-1},
 int64[1] far = {9999}, int64[1] far_back = {-9999}, float[3] ones = {1, 1, 1}>
{
    all = Concat<axis = 1>(kept, row)
    turned = Transpose<perm = [0, 2, 1]>(all)
    shape = Shape(all)
    length = Gather(shape, one)
    USE
}
"""


def check_use(name, device):
    most_plans, body = USES[name]
    text = USE_FRAME.replace("USE", body.replace("BRANCH", BRANCH))
    model, state = parser.parse_model(text).SerializeToString(), {"all": "kept"}
    session = runnel.Session(model, device, state=state, capacity=40)
    peer, rng = Peer(model, state), np.random.default_rng(2)
    for _ in range(40):
        inputs = {"row": rng.standard_normal((2, 1, 3), np.float32) - 1}
        assert_close(list(session.run(inputs).values()), list(peer.run(inputs).values()))
    assert most_plans is None or session.plan()["plans_built"] <= most_plans


@pytest.mark.parametrize("name", USES)
def test_any_use_of_the_length_is_right(name, each_device):
    check_use(name, each_device)


def test_state_grows_on_a_gpu(gpu):
    check_use("mean", gpu)


def test_state_that_is_read_after_its_update_is_not_overwritten(each_device):
    text = """<ir_version: 10, opset_import: ["": 24]>
    late (float[1, 4, 2] old, float[1, 1, 2] row, int64[1] at) => (new, change) {
        new = TensorScatter(old, row, at)
        change = Sub(new, old)
    }"""
    model = parser.parse_model(text).SerializeToString()
    session = runnel.Session(model, each_device, state={"new": "old"})
    for at in range(4):
        outputs = session.run({"row": np.ones((1, 1, 2), np.float32), "at": np.array([at])})
        assert outputs["change"][0, :, 0].tolist() == [float(i == at) for i in range(4)]
        assert outputs["new"].sum() == 2 * (at + 1)


# ---- Token loops ----


def saved(kind, folder):
    (folder / "model.onnx").write_bytes(decoder(kind))
    return folder


def greedy(kind, prompt, count):
    peer, tokens, past = Peer(decoder(kind), pairs_of(kind)), list(prompt), 0
    for _ in range(count):
        inputs = {
            "input_ids": np.array([tokens[past:]]),
            "attention_mask": np.ones((1, len(tokens)), int),
        }
        past = len(tokens)
        tokens.append(int(peer.run(inputs)["logits"][0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("kind", ["grouped", "concat", "hybrid"])
def test_generation_is_greedy_by_default(kind, tmp_path):
    model = runnel.LanguageModel(saved(kind, tmp_path), "cpu", capacity=700)
    for prompt in ([7], [3, 1, 4, 1, 5], [i * i % VOCABULARY for i in range(600)]):
        assert list(model.generate_tokens(prompt, max_tokens=20)) == greedy(kind, prompt, 20)


def test_a_prompt_goes_whole_if_only_one_token_may_follow_a_past(tmp_path):
    """Some exports spread a square causal mask over all keys."""
    model = onnx.load_from_string(decoder("concat"))
    nodes = {node.output[0]: node for node in model.graph.node}
    for name in ("key_places", "query_places"):
        nodes[name].input[:2] = "start", "end"
    onnx.save(model, tmp_path / "model.onnx")
    prompt = [i * i % VOCABULARY for i in range(300)]
    tokens = runnel.LanguageModel(tmp_path, "cpu").generate_tokens(prompt, max_tokens=5)
    assert list(tokens) == greedy("concat", prompt, 5)
    with pytest.raises(runnel.Error, match="And"):
        next(runnel.LanguageModel(tmp_path, "cpu", prompt_part=100).generate_tokens(prompt))


@pytest.mark.parametrize("kind", ["grouped", "concat"])
def test_the_width_of_a_cache_may_be_left_open(kind, tmp_path):
    model = onnx.load_from_string(decoder(kind))
    for port in model.graph.input[2:]:
        port.type.tensor_type.shape.dim[3].dim_param = "width"
    onnx.save(model, tmp_path / "model.onnx")
    tokens = runnel.LanguageModel(tmp_path, "cpu").generate_tokens([3, 1, 4], max_tokens=5)
    assert list(tokens) == greedy(kind, [3, 1, 4], 5)


def test_generation_ends_at_the_models_end_token(tmp_path):
    expected = greedy("grouped", [3, 1], 12)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[5]]}))
    model = runnel.LanguageModel(saved("grouped", tmp_path), "cpu")
    assert list(model.generate_tokens([3, 1])) == expected[: expected.index(expected[5])]
    assert list(model.generate_tokens([3, 1], max_tokens=12, stop=[])) == expected


@pytest.mark.parametrize("top_k, top_p", [(0, 1), (4, 1), (0, 0.5)])
def test_samples_follow_the_distribution(top_k, top_p, tmp_path):
    inputs = {"input_ids": np.array([[3]]), "attention_mask": np.ones((1, 1), int)}
    logits = Peer(decoder("grouped"), pairs_of("grouped")).run(inputs)["logits"][0, 0]
    shares = np.exp(logits / 0.7) / np.exp(logits / 0.7).sum()
    order = np.argsort(-shares)
    kept = top_k or 1 + np.count_nonzero(shares[order].cumsum() < top_p)
    shares[order[kept:]] = 0

    model = runnel.LanguageModel(saved("grouped", tmp_path), "cpu")
    settings = {"max_tokens": 1, "temperature": 0.7, "top_k": top_k, "top_p": top_p, "stop": []}
    drawn = [next(model.generate_tokens([3], seed=seed, **settings)) for seed in range(1000)]
    assert shares[drawn].all()
    counts = np.bincount(drawn, minlength=VOCABULARY)
    np.testing.assert_allclose(counts / 1000, shares / shares.sum(), atol=0.05)
    assert next(model.generate_tokens([3], seed=9, **settings)) == drawn[9]


def test_generation_names_what_is_wrong(tmp_path):
    model = runnel.LanguageModel(saved("grouped", tmp_path), "cpu", capacity=6)
    with pytest.raises(runnel.Error, match="no tokens"):
        model.generate_tokens([])
    with pytest.raises(runnel.Error, match="top_p"):
        model.generate_tokens([1], top_p=0)
    with pytest.raises(runnel.Error, match=r"no tokenizer\.json"):
        model.generate("text")
    with pytest.raises(runnel.Error, match="its capacity is 6"):
        list(model.generate_tokens([1, 2, 3]))
    first, second = model.generate_tokens([1]), model.generate_tokens([2])
    next(first), next(second)
    with pytest.raises(runnel.Error, match="another prompt"):
        next(first)
    with pytest.raises(runnel.Error, match="no rule for the input 'given_total'"):
        next(runnel.LanguageModel(saved("given_total", tmp_path), "cpu").generate_tokens([1]))


def test_text_comes_in_pieces(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = {f"w{i}": i for i in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(saved("concat", tmp_path) / "tokenizer.json"))
    pieces = runnel.generate(tmp_path, "w3 w1 w4", "cpu", max_tokens=6, threads=1)
    assert list(pieces) == [f" w{token}" for token in greedy("concat", [3, 1, 4], 6)]


@pytest.mark.parametrize("kind", ["grouped", "concat"])
def test_the_c_example(kind, tmp_path):
    command = [BUILD / "examples/tokens", saved(kind, tmp_path) / "model.onnx", "30", "3", "1", "4"]
    printed = subprocess.check_output(command)
    assert list(map(int, printed.split())) == greedy(kind, [3, 1, 4], 30)


if __name__ == "__main__":
    check_kernels("opencl:0")
