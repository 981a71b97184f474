"""ONNX's own node tests, unmodified, through runnel.backend. onnx_exceptions.toml lists those that
do not pass; it must name all of them and no others."""

import re
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import helper
from onnx.backend.test.loader import load_model_tests
from onnx_models import assert_matches_peer, make_graph, make_model, peer_outputs

import runnel
import runnel.backend

LEAST_PASSING = 0.93
KINDS = ("refused", "disputed", "undefined", "rounded", "rewritten")
EXCEPTIONS = tomllib.loads(Path(__file__).with_name("onnx_exceptions.toml").read_text())


def listed(kind):
    return {name: group for group in EXCEPTIONS[kind] for name in group["tests"]}


def node_tests(device):
    """The runner's test functions, by name. It knows only CPU and CUDA: `device` plays the CPU."""

    class Backend(runnel.backend.Backend):
        @classmethod
        def prepare(cls, model, _="CPU", **options):
            return super().prepare(model, device, **options)

        @classmethod
        def is_compatible(cls, *_):
            return True  # so that a refusal is seen, and not skipped

        @classmethod
        def supports_device(cls, name):
            return name == "CPU"

    with warnings.catch_warnings():  # of overflows, while the expected values are computed
        warnings.simplefilter("ignore")
        suite = onnx.backend.test.BackendTest(Backend).test_cases["OnnxBackendNodeModelTest"]
    return {
        name.removeprefix("test_").removesuffix("_cpu"): getattr(suite(name), name)
        for name in dir(suite)
        if name.endswith("_cpu")
    }


def failure_of(test):
    try:
        test()
    except (AssertionError, TypeError, runnel.Error) as error:
        return error
    return None


def is_within_two_half_steps(failure):
    found = re.search(r"Max relative difference among violations: (\S+)", str(failure))
    return found and float(found[1]) <= 2 * np.finfo(np.float16).eps


def complaint(name, failure, is_listed_version, device):
    refused = listed("refused").get(name)
    disputed = (listed("disputed") | listed("undefined")).get(name)
    if disputed and disputed.get("only_on", device) != device:
        disputed = None
    if device != "cpu" and name in listed("rounded") and is_within_two_half_steps(failure):
        return None
    if device == "reference" and name in listed("rewritten"):
        return None if isinstance(failure, AssertionError) else f"is listed, but gives: {failure}"
    if refused:
        as_listed = (
            isinstance(failure, runnel.Error) and failure.status == runnel.Status.UNSUPPORTED
        )
        if not as_listed or refused["message"] not in str(failure):
            return f"is listed as refused with '{refused['message']}', but gives: {failure}"
    elif disputed and not isinstance(failure, runnel.Error):
        if not failure and is_listed_version and not disputed.get("in_older_versions"):
            return "is listed as disputed, but passes"
    elif failure:
        return f"is not listed, but gives: {failure}"
    return None


def test_node_tests_pass_or_are_listed(chosen_device):
    failures = {name: failure_of(test) for name, test in node_tests(chosen_device).items()}
    is_listed_version = onnx.__version__ == EXCEPTIONS["onnx"]
    complaints = {
        name: complaint(name, f, is_listed_version, chosen_device) for name, f in failures.items()
    }
    if is_listed_version:
        missing = {name for kind in KINDS for name in listed(kind)} - failures.keys()
        complaints |= dict.fromkeys(missing, "is listed, but does not exist")
    report = [f"{name} {text}" for name, text in complaints.items() if text]
    assert not report, "\n".join(report)

    passed = sum(failure is None for failure in failures.values())
    print(
        f"{passed} of {len(failures)} node tests of onnx {onnx.__version__} pass on {chosen_device}"
    )
    assert passed >= LEAST_PASSING * len(failures)


def model_and_inputs(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        case = next((t for t in load_model_tests(kind="node") if t.name == f"test_{name}"), None)
    if case is None or case.model is None:
        pytest.skip("this version of onnx lacks the test, or keeps it in files")
    names = [port.name for port in case.model.graph.input]
    return case.model, dict(zip(names, case.data_sets[0][0], strict=True))


@pytest.mark.parametrize("name", listed("disputed"))
def test_disputed_node_test_matches_onnx_runtime(name, chosen_device):
    assert_matches_peer(*model_and_inputs(name), device=chosen_device)


@pytest.mark.parametrize("name", [name for name in listed("rewritten") if "float16" not in name])
def test_without_its_rewrite_a_node_test_gives_what_onnx_runtime_does(name):
    """ONNX Runtime computes float16 in float32, and so keeps more of the sum."""
    model, inputs = model_and_inputs(name)
    results = runnel.Session(model.SerializeToString(), "reference").run(inputs)
    np.testing.assert_array_equal(results["y"], peer_outputs(model, inputs)[0], strict=True)


@pytest.mark.parametrize("narrow", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
def test_undefined_casts_match_onnx_runtime(narrow, chosen_device):
    x = np.arange(-20, 20, dtype=np.float32)
    nodes = [
        helper.make_node("Cast", ["x"], ["narrow"], to=narrow),
        helper.make_node("Cast", ["narrow"], ["y"], to=onnx.TensorProto.FLOAT),
    ]
    assert_matches_peer(
        make_model(make_graph(nodes, {"x": x}, ["y"]), 23), {"x": x}, device=chosen_device
    )


def test_backend_runs_a_lone_node():
    x = np.float32([1, -2])
    (y,) = runnel.backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [x, x])
    assert y.tolist() == [1, 4]


def test_backend_takes_inputs_in_any_form():
    x = np.float32([1, -2])
    model = make_model(make_graph([helper.make_node("Neg", ["x"], ["y"])], {"x": x}, ["y"]))
    for inputs in (x, [x], {"x": x}):
        assert runnel.backend.run_model(model, inputs)["y"].tolist() == [-1, 2]
    with pytest.raises(runnel.Error, match=r"inputs \['x'\], but 2"):
        runnel.backend.run_model(model, [x, x])


def test_backend_knows_what_it_cannot_run():
    def model(op):
        return make_model(
            make_graph([helper.make_node(op, ["x"], ["y"])], {"x": np.ones(1)}, ["y"])
        )

    assert runnel.backend.is_compatible(model("Neg"))
    assert not runnel.backend.is_compatible(model("Levitate"))
    assert not runnel.backend.is_compatible(model("Neg"), "CUDA:99")
