"""What a model and its inputs cannot reach: other memory, other files, and kernel source."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from nnef_models import model_files, write_folder
from onnx import helper, numpy_helper
from onnx.helper import make_node
from small_models import model, port

import runnel

# ---- Indices ----

WILD = (6, -7, 2**31 - 1, -(2**31), 2**32 + 1, 2**62, 2**63 - 1, -(2**63))


def ones(*shape):
    return np.ones(shape, np.float32)


def case(op, *operands, refuses=True, outputs=1, **attributes):
    """The one operand of integers is the wild one. Every axis that it addresses has 6 or fewer."""
    return op, operands, refuses, outputs, attributes


INDEX, INDEX32 = (lambda *shape, t=t: np.zeros(shape, t) for t in (np.int64, np.int32))
TABLE, CACHE, TOKEN = ones(6, 6), ones(1, 2, 6, 16), ones(1, 2, 1, 16)
CONTRIB = {"domain": "com.microsoft"}

CASES = {
    "rows": case("Gather", TABLE, INDEX(3)),
    "columns": case("Gather", TABLE, INDEX32(3), axis=1),
    "elements": case("GatherElements", TABLE, INDEX(2, 6)),
    "tuples": case("GatherND", TABLE, INDEX(3, 2)),
    "scattered elements": case("ScatterElements", TABLE, INDEX(2, 6), ones(2, 6), reduction="add"),
    "scattered rows": case("ScatterND", TABLE, INDEX(2, 1), ones(2, 6)),
    "cache": case("TensorScatter", CACHE, TOKEN, INDEX(1)),
    "circular cache": case("TensorScatter", CACHE, TOKEN, INDEX(1), mode="circular", refuses=False),
    "rotary": case("RotaryEmbedding", TOKEN, ones(6, 8), ones(6, 8), INDEX(1, 1)),
    "key counts": case("Attention", TOKEN, CACHE, CACHE, None, None, None, INDEX(1), refuses=False),
    "packed rows": case(
        "GatherBlockQuantized", np.ones((6, 32), np.uint8), INDEX(3), ones(6, 2), block_size=32,
        refuses=False, **CONTRIB,
    ),
    "grouped query": case(
        "GroupQueryAttention", *[ones(1, 1, 32)] * 3, CACHE, CACHE, INDEX32(1), np.int32(6),
        num_heads=2, kv_num_heads=2, outputs=3, refuses=False, **CONTRIB,
    ),
    "recurrent": case(
        "GRU", ones(5, 1, 4), ones(1, 12, 4), ones(1, 12, 4), None, INDEX32(1), hidden_size=4,
        direction="reverse", refuses=False,
    ),
    "reversal": case("ReverseSequence", TABLE, INDEX(6), refuses=False),
    "unpooling": case("MaxUnpool", ones(1, 1, 3), INDEX(1, 1, 3), kernel_shape=[2], strides=[2]),
    "labels": case("NegativeLogLikelihoodLoss", TABLE, INDEX(6)),
    "boxes": case("RoiAlign", ones(1, 1, 6, 6), ones(2, 4), INDEX(2), refuses=False),
}  # fmt: skip


def check_indices(device, name):
    """A wild index fails its run, unless the operator clamps it. The next run is right."""
    op, operands, refuses, outputs, attributes = CASES[name]
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    wild = next(name for name, x in arrays.items() if x.dtype.kind == "i")
    constant = [n for n, x in arrays.items() if n != wild and (n != "x0" or "Quantized" in op)]
    tame = {n: x for n, x in arrays.items() if n not in constant}
    names = [f"x{i}" * (x is not None) for i, x in enumerate(operands)]
    node = make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph(
        [node],
        "g",
        [port(n, x.dtype, x.shape) for n, x in tame.items()],
        [onnx.ValueInfoProto(name=y) for y in node.output],
        [numpy_helper.from_array(arrays[n], n) for n in constant],
    )
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    content = helper.make_model(graph, opset_imports=opsets).SerializeToString()
    session = runnel.Session(content, device)
    expected = session.run(tame)["y0"]
    for index in WILD:
        if index != np.int64(index).astype(tame[wild].dtype):
            continue
        try:
            session.run(tame | {wild: np.full_like(tame[wild], index)})
        except runnel.Error as error:
            assert error.status.name == "ARGUMENT", (name, index, error)
        else:
            assert not refuses, (name, index)
        np.testing.assert_array_equal(session.run(tame)["y0"], expected)


@pytest.mark.parametrize("name", CASES)
def test_wild_indices(each_device, name):
    check_indices(each_device, name)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="no Oclgrind")
def test_oclgrind_sees_no_access_out_of_bounds():
    command = ["oclgrind", "--max-wgsize", "64", sys.executable, __file__]
    done = subprocess.run(command, capture_output=True, text=True)
    reports = [line for line in done.stderr.splitlines() if not line.endswith("generated.")]
    assert (done.returncode, reports) == (0, [])


# ---- Files ----

WEIGHTS = np.float32([1, 2, 3])


def onnx_files(location="data/w.bin"):
    proto = onnx.load_from_string(
        model([make_node("Neg", ["w"], ["y"])], [], [port("y", np.float32, [3])], {"w": WEIGHTS})
    )
    weights = proto.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    return {"model.onnx": proto.SerializeToString(), location: WEIGHTS.tobytes()}


def nnef_files():
    graph, data = model_files("y = neg(w) + x;", {"x": 0 * WEIGHTS}, {"w": WEIGHTS}).values()
    return {"graph.nnef": graph.replace(b"'w'", b"'data/w'"), "data/w.dat": data}


both_formats = pytest.mark.parametrize("files", [onnx_files(), nnef_files()], ids=["onnx", "nnef"])


def negated(path):
    session = runnel.Session(path, "cpu")
    return session.run({x.name: 0 * WEIGHTS for x in session.inputs})["y"].tolist()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@both_formats
def test_a_hugging_face_cache_loads(files, tmp_path):
    snapshot = tmp_path / "snapshots" / "abc" / "onnx"
    for number, (name, content) in enumerate(files.items()):
        write_folder(tmp_path / "blobs", {str(number): content})
        link(snapshot / name, tmp_path / "blobs" / str(number))
    assert negated(snapshot / next(iter(files))) == [-1, -2, -3]


@both_formats
def test_links_within_the_folder_and_to_it_are_followed(files, tmp_path, monkeypatch):
    graph, data = files
    write_folder(tmp_path / "real", {graph: files[graph], "other/w": files[data]})
    link(tmp_path / "real" / data, tmp_path / "real" / "other" / "w")
    link(tmp_path / "alias", tmp_path / "real")
    assert negated(tmp_path / "alias" / graph) == [-1, -2, -3]
    monkeypatch.chdir(tmp_path / "real")
    assert negated(graph) == [-1, -2, -3]


@both_formats
@pytest.mark.parametrize("through_folder", [False, True])
def test_no_link_leaves_the_folder(files, through_folder, tmp_path):
    graph, data = files
    inside = write_folder(tmp_path / "model", {graph: files[graph]})
    outside = write_folder(tmp_path / "model-private", {data: files[data]})
    linked = "data" if through_folder else data
    link(inside / linked, outside / linked)
    with pytest.raises(runnel.Error, match="a link out of the model's folder"):
        negated(inside / graph)


@both_formats
def test_weights_that_are_a_git_lfs_pointer(files, tmp_path):
    graph, data = files
    write_folder(
        tmp_path, files | {data: b"version https://git-lfs.github.com/spec/v1\noid sha256:"}
    )
    with pytest.raises(runnel.Error, match="is a Git LFS pointer"):
        negated(tmp_path / graph)


# ---- Text ----

SPITEFUL = '*/"\n#error MARKER\x1b[2J\\'


def spiteful_model(op):
    x, y = (port(SPITEFUL + name, np.float32, [SPITEFUL, 4]) for name in "xy")
    nodes = [make_node("MatMul", [x.name, SPITEFUL], ["t"], SPITEFUL)]
    nodes += [make_node(op, ["t"], [y.name], SPITEFUL + "2")]
    return model(nodes, [x], [y], {SPITEFUL: ones(4, 4)}, {SPITEFUL: SPITEFUL})


def test_names_stay_out_of_kernel_source(gpu):
    """The name would stop any compiler, even from within a comment or a string."""
    session = runnel.Session(spiteful_model("Softmax"), gpu, strict=True)
    assert session.run({SPITEFUL + "x": ones(2, 4)})[SPITEFUL + "y"].sum() == 2


def test_an_error_cannot_drive_a_terminal():
    with pytest.raises(runnel.Error, match=r"MARKER\\x1b\[2J") as failure:
        runnel.Session(spiteful_model(SPITEFUL))
    assert "\x1b" not in str(failure.value)


if __name__ == "__main__":
    for each in CASES:
        check_indices("opencl:0", each)
