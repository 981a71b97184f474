"""A program that was written for a release keeps working: nothing leaves the public interface."""

import interface
import pytest


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return interface.present_facts(tmp_path_factory.mktemp("interface"))


def test_nothing_has_gone(present):
    assert sorted(interface.recorded_facts() - present) == []


def test_everything_is_recorded(present):
    assert sorted(present - interface.recorded_facts()) == [], "see interface.py"


@pytest.mark.parametrize(
    "old, new",
    [
        ("rn_session_reset(", "rn_session_restart("),
        ("size_t lane, int64_t frames", "size_t lane, int32_t frames"),
        ("RN_BOOL = 13", "RN_BOOL = 25"),
        ("size_t struct_size;", "size_t struct_size; int added;"),
    ],
    ids=["function", "parameter", "constant", "layout"],
)
def test_a_change_to_the_header_is_noticed(old, new):
    header = interface.HEADER.read_text()
    assert set(interface.c_facts(header)) - set(interface.c_facts(header.replace(old, new)))
