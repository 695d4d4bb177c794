import math
import subprocess
import sys
from unittest.mock import patch

import pytest

from ntkcompanion._utils.files import PACKAGE_DIRECTORY
from ntkcompanion.experiments import load_record
from ntkcompanion.report import Claims, Interval, mean_interval


def capture_output(claims):
    """Return the Markdown that `claims.show()` displays, and the claims in its metadata."""
    with patch("ntkcompanion.report.text.display_bundle") as display_bundle:
        claims.show()
    (call,) = display_bundle.call_args_list
    return call.args[0]["text/markdown"], call.kwargs["metadata"]["claims"]


def evaluate_claim(measured, **options):
    """Return the serialized claim that `Claims.add` creates from `measured` and `options`."""
    claims = Claims()
    claims.add("Lemma", "statement", measured, **options)
    _, (claim,) = capture_output(claims)
    return claim


@pytest.mark.parametrize(
    ("measured", "kind", "verdict"),
    [
        (1.0, "finding", "consistent"),
        (2.1, "finding", "not reproduced"),
        (-0.1, "finding", "not reproduced"),
        (math.nan, "finding", "inconclusive"),
        (Interval(1, 0.5, 1.5), "finding", "consistent"),
        (Interval(1.9, 1.5, 2.3), "finding", "inconclusive"),
        (Interval(2.1, 1.7, 2.5), "finding", "inconclusive"),
        (Interval(0.1, -0.3, 0.5), "finding", "inconclusive"),
        (Interval(-0.1, -0.5, 0.3), "finding", "inconclusive"),
        (mean_interval([1.0]), "finding", "inconclusive"),
        (2, "exact", "holds"),
        (3, "exact", "fails as printed"),
        (1, "corrected", "holds after correction"),
        (3, "counterexample", "fails as printed"),
        (1, "counterexample", "inconclusive"),
    ],
)
def test_add_computes_verdict_for_each_kind(measured, kind, verdict):
    assert evaluate_claim(measured, at_least=0, at_most=2, kind=kind)["verdict"] == verdict


@pytest.mark.parametrize(
    ("measured", "limit", "verdict"),
    [
        (Interval(0, 0, 0), {"above": 0}, "inconclusive"),
        (1e-16, {"above": 0}, "inconclusive"),
        (1 - 1e-15, {"below": 1}, "inconclusive"),
        (Interval(1, 0, 2), {"above": 0}, "inconclusive"),
        (0.001, {"above": 0}, "consistent"),
        (-0.001, {"above": 0}, "not reproduced"),
        (0.999, {"below": 1}, "consistent"),
        (1.001, {"below": 1}, "not reproduced"),
    ],
)
def test_add_treats_tie_with_strict_limit_as_inconclusive(measured, limit, verdict):
    assert evaluate_claim(measured, **limit)["verdict"] == verdict


@pytest.mark.parametrize(
    ("measured", "expected"), [(1.0004, "1.0004"), (0.99996, "0.99996"), (1.2345, "1.23")]
)
def test_add_increases_precision_near_threshold(measured, expected):
    assert evaluate_claim(measured, at_most=1)["measured"] == expected


@pytest.mark.parametrize("measured", [0, 2])
def test_add_with_cannot_tell_is_inconclusive_with_caveat(measured):
    claim = evaluate_claim(measured, at_most=1, cannot_tell="Too few points.", caveat="Tuned.")
    assert (claim["verdict"], claim["caveat"]) == ("inconclusive", "Too few points. Tuned.")


@pytest.mark.parametrize(("measured", "reason"), [(math.nan, "undefined"), (mean_interval([1.0]), "Too few")])
def test_add_sets_caveat_for_undefined_measurement(measured, reason):
    assert reason in evaluate_claim(measured, at_most=2)["caveat"]


def test_show_lists_recorded_claims_separately_with_parameters():
    claims = Claims()
    claims.add("Figure", "from the record", 2, above=1, recorded=[load_record("simulated_networks")])
    claims.add("Figure", "from this run", 2, above=1)
    text, stored = capture_output(claims)
    measured_text, recorded_text = text.split("**Recorded, not measured by this run.**")
    assert "from this run" in measured_text and "from the record" not in measured_text
    assert "from the record" in recorded_text and "steps = 2000" in recorded_text
    assert [list(claim["records"]) for claim in stored] == [["simulated_networks"], []]


def test_show_defines_only_the_verdicts_that_occur():
    claims = Claims()
    claims.add("Lemma", "first", 0, at_most=1, kind="exact")
    claims.add("Lemma", "second", 2, at_most=1)
    text = capture_output(claims)[0]
    assert "*Holds* means" in text and "*Not reproduced* means" in text and "*Consistent*" not in text


def test_add_replaces_claim_with_same_key():
    claims = Claims()
    for measured in (0, 2):
        claims.add("Lemma", "statement", measured, at_most=1)
    assert [claim["measured"] for claim in capture_output(claims)[1]] == ["2"]


@pytest.mark.parametrize("control", [0.0, Interval(1, 0, 2)])
def test_add_rejects_control_without_name(control):
    with pytest.raises(ValueError, match="control must be a pair"):
        Claims().add("Lemma", "statement", 1.0, at_most=2, control=control)


def test_add_rejects_claim_without_threshold():
    with pytest.raises(ValueError, match="finite threshold"):
        Claims().add("Lemma", "statement", 1.0)


@pytest.mark.parametrize(
    ("measured", "control", "verdict"),
    [
        (1.0, 3.0, "consistent"),
        (1.0, 1.5, "inconclusive"),
        (1.0, Interval(3.0, 1.9, 4.1), "inconclusive"),
        (1.0, math.nan, "inconclusive"),
        (2.5, 1.5, "not reproduced"),
    ],
)
def test_add_is_inconclusive_unless_control_violates_threshold(measured, control, verdict):
    claim = evaluate_claim(measured, at_most=2, control=("a wrong schedule", control))
    assert claim["verdict"] == verdict
    assert claim["control"].startswith("a wrong schedule: ")
    assert ("control" in claim["caveat"]) == (verdict == "inconclusive")


def test_claims_does_not_import_experiments():
    program = "import sys; from ntkcompanion.report import Claims; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE_DIRECTORY.parent).split()
    assert b"ntkcompanion.report._verdicts" in modules and b"ntkcompanion.experiments" not in modules
