import importlib

import numpy as np
import pytest
from support.models import assert_matches, normal

import conformance
from conformance import linalg, stablehlo
from tensmith.tools.checking import Outcome


def test_loading_a_runner_shadows_nothing_that_the_package_needs(monkeypatch):
    monkeypatch.delenv("TENSMITH_REQUIRE_TOOLS", raising=False)
    importlib.import_module("conformance.hal")
    assert conformance.devices()[0] == "cpu"


@pytest.mark.parametrize("small", [np.s_[3], np.s_[:, 3], np.s_[1:]], ids=["row", "column", "most"])
def test_large_outputs_hide_no_error_in_a_small_one(small):
    expected = normal(12, 16)
    expected[small] *= 1e-6
    assert_matches(expected * np.float32(1 + 1e-6), [expected])
    actual = expected.copy()
    actual[3, 3] *= 1.01
    with pytest.raises(AssertionError, match="1 of 192 differ"):
        assert_matches(actual, [expected])


def test_a_sum_that_cancelled_may_have_the_error_of_its_neighbours():
    expected = normal(12, 16)
    expected[3, 3] = 1e-9
    assert_matches(expected + np.float32(1e-6), [expected])


def test_only_the_listed_linalg_cases_are_excused_and_only_while_they_are_refused():
    reports = {"listed": ["no i4"], "unlisted": ["no i4"], "mended": [], "changed": ["differs"]}
    outcomes = {name: Outcome(name, failures=failures) for name, failures in reports.items()}
    refused = dict.fromkeys(["listed", "mended", "changed", "gone"], "no i4")
    suite = linalg.judge("linalg", outcomes, refused)
    assert set(suite.known) == {"listed"}
    assert set(suite.failed) == {"unlisted", "mended", "changed", "gone"}


def test_only_the_listed_stablehlo_cases_are_excused_and_only_while_they_fail_as_listed():
    reports = {"listed": ["no i4"], "unlisted": ["no i4"], "mended": [], "changed": ["differs"]}
    reports |= {"foreign": ["no i4"], "rounded": [], "plain": []}
    outcomes = [Outcome(name, failures=failures) for name, failures in reports.items()]
    refused = stablehlo.Expected("refused", "no i4")
    listed = dict.fromkeys(["listed", "mended", "changed", "gone"], refused)
    listed["foreign"] = refused._replace(is_out_of_scope=True)
    listed["rounded"] = refused._replace(is_rounding=True)
    suite = conformance.Suite("stablehlo")
    stablehlo.judge(suite, "f", outcomes, listed)
    assert (suite.passed, suite.skipped, suite.known) == (2, 1, {"f: listed": "refused"})
    assert set(suite.failed) == {"f: unlisted", "f: mended", "f: changed", "f: gone"}
