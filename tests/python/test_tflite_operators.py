"""Seeded random models of one builtin operator, against LiteRT's reference kernels.

    pytest tests/python/test_tflite_operators.py --device opencl --seeds 20 -k CONV

Each operator is tried in every form of storage, and compared in those that LiteRT accepts.
"""

import functools

import pytest
from tflite_suite.case import GENERATORS, Case
from tflite_suite.oracle import LiteRT, assert_matches

import runnel

QUICK_SEEDS = range(2)
MORE_SEEDS = range(2, 25)

LEAST_OPERATORS = 110
LEAST_FORMS = 1250


def seeds(config, default):
    asked = config.getoption("seeds")
    return range(*map(int, asked.split(":"))) if asked else default


def expected_runs(case, content):
    oracle = LiteRT(content, case.kernels)
    return [oracle.run(case.graph.feeds) for _ in range(case.runs)]


def litert_accepts(case):
    try:
        expected_runs(case, case.model.bytes())
    except (RuntimeError, ValueError):
        return False
    return True


@functools.cache
def accepted_forms(op):
    return [form for form in GENERATORS[op][1] if litert_accepts(Case(op, form, 0))]


def compare(op, forms, seed_range, devices):
    assert forms, f"LiteRT accepts no model of {op}"
    for form in forms:
        for seed in seed_range:
            case = Case(op, form, seed)
            content = case.model.bytes()
            wanted = expected_runs(case, content)
            for device in devices:
                try:
                    session = runnel.Session(content, device=device)
                    for want in wanted:
                        assert_matches(session.run(case.graph.feeds), want, case.steps, case.slack)
                except (AssertionError, runnel.Error) as error:
                    error.add_note(f"{op} in form '{form}', seed {seed}, on {device}")
                    raise


def chosen_devices(config):
    return config.getoption("device") or ["reference", "cpu"]


@pytest.mark.parametrize("op", GENERATORS)
def test_operator(op, pytestconfig):
    compare(op, accepted_forms(op), seeds(pytestconfig, QUICK_SEEDS), chosen_devices(pytestconfig))


@pytest.mark.slow
@pytest.mark.parametrize("op", GENERATORS)
def test_operator_with_more_seeds(op, pytestconfig):
    compare(op, accepted_forms(op), MORE_SEEDS, chosen_devices(pytestconfig))


@pytest.mark.slow
@pytest.mark.parametrize("op", GENERATORS)
def test_operator_on_gpu(op, gpu):
    compare(op, accepted_forms(op), [0], [gpu])


def test_enough_operators_and_forms_are_compared():
    counts = [len(accepted_forms(op)) for op in GENERATORS]
    print(f"{sum(map(bool, counts))} operators in {sum(counts)} forms")
    assert sum(map(bool, counts)) >= LEAST_OPERATORS
    assert sum(counts) >= LEAST_FORMS
