"""Frozen graphs that TensorFlow writes, against TensorFlow's own results.

pytest -m slow tests/python/test_tensorflow_oracle.py --device opencl --seeds 20 -k conv
"""

import numpy as np
import pytest

import runnel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def suite():
    """Imported late, since collecting the quick tests must not need TensorFlow."""
    pytest.importorskip("tensorflow")
    from tensorflow_suite import networks, operators, oracle

    return networks, operators, oracle


def assert_matches(frozen, device, tolerance=1e-4):
    session = runnel.Session(frozen.content, device=device, **frozen.options)
    for feeds, expected in frozen.runs:
        results = session.run(feeds)
        assert sorted(results) == sorted(expected)
        for name, want in expected.items():
            got = np.asarray(results[name])
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if want.dtype.kind not in "fc":
                np.testing.assert_array_equal(got, want, name)
                continue
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=name)
    return session


def test_operators(suite, each_device, pytestconfig, subtests):
    _, operators, oracle = suite
    asked = pytestconfig.getoption("seeds")
    for name, generator in operators.GENERATORS.items():
        with subtests.test(name):
            for seed in range(*map(int, (asked or "6").split(":"))):
                print("seed", seed)
                function, *arrays = generator(operators.Dice(seed))
                assert_matches(oracle.trace(function, arrays, strip=seed % 2), each_device)


@pytest.mark.parametrize("dataflow", [True, False], ids=["dataflow", "functional"])
def test_layers_and_control_flow(suite, dataflow, chosen_device, subtests):
    networks, _, oracle = suite
    for name, make in networks.SMALL.items():
        with subtests.test(name):
            assert_matches(oracle.freeze(*make(), dataflow=dataflow), chosen_device)


def test_first_generation_control_flow(suite, chosen_device, subtests):
    networks, _, oracle = suite
    for name, (build, runs) in networks.FIRST_GENERATION.items():
        with subtests.test(name):
            assert_matches(oracle.build_v1(build, runs), chosen_device)


def test_dilations_become_one_window(suite, chosen_device, subtests):
    networks, _, oracle = suite
    for name, make in networks.DILATED.items():
        with subtests.test(name):
            frozen = oracle.freeze(*make())
            assert b"SpaceToBatchND" in frozen.content
            steps = assert_matches(frozen, chosen_device).plan()["steps"]
            moves = [step["op"] for step in steps if step["op"] in ("copy", "pad")]
            assert moves == (["pad"] if name == "max_pool" else [])


@pytest.mark.parametrize("name", ["MobileNetV2", "InceptionV3"])
def test_keras_application(suite, name, chosen_device):
    networks, _, oracle = suite
    frozen = oracle.freeze(*networks.application(name))
    (_, first), (_, second) = frozen.runs
    assert np.abs(first["Identity"] - second["Identity"]).max() > 0.01, "it ignores its input"
    assert_matches(frozen, chosen_device)


def test_exports_that_are_not_frozen(suite, tmp_path):
    networks, _, _ = suite
    networks.save_unfrozen(tmp_path)
    for name, message in [
        ("saved", "SavedModel"),
        ("saved/saved_model.pb", "SavedModel"),
        ("model.keras", "Keras file"),
        ("model.h5", "Keras file"),
    ]:
        with pytest.raises(runnel.Error, match=message):
            runnel.Model(tmp_path / name)
