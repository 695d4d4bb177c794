"""Evaluation of claims: the verdict that follows from a measurement and a threshold."""

import math
import operator
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING, SupportsFloat

from .._utils.markdown import escape_markdown, replace_control_characters
from .._utils.validation import require_choice
from ..exceptions import InputError
from ._claim import INCONCLUSIVE, Claim, format_claims, format_verdict_legend
from ._intervals import Interval
from .text import ZERO_TOLERANCE, number, round_to_nine_digits, show_markdown

if TYPE_CHECKING:
    from ..experiments.records import Record

_UNDEFINED_CAVEAT = "The measurement is undefined at these parameters."
_CONTROL_CAVEAT = "The negative control does not clearly fail the test, so passing it is not evidence."
# kind -> (verdict if the measurement satisfies the limits, verdict if it violates one)
_VERDICTS = {
    "finding": ("consistent", "not reproduced"),
    "exact": ("holds", "fails as printed"),
    "corrected": ("holds after correction", "not reproduced"),
    "counterexample": (INCONCLUSIVE, "fails as printed"),
}
# relation -> (test that a value satisfies the limit, test that it violates it). For > or <, a tie is neither.
_COMPARISONS = {
    "≥": (operator.ge, operator.lt),
    ">": (operator.gt, operator.lt),
    "≤": (operator.le, operator.gt),
    "<": (operator.lt, operator.gt),
}


class Claims:
    """The collection of a notebook's claims.

    Call `add` in the cell that computes each measurement, and `show` once at the end.

    Examples
    --------
    >>> from ntkcompanion.report import Claims, Interval
    >>> claims = Claims()
    >>> slope = Interval(-0.66, -0.7, -0.62)
    >>> claims.add("Theorem 3.2", "Slope", slope, at_most=-0.58, control=("μ constant", -0.1))
    >>> claims.show()
    | Result | Claim | Verdict | Measured | Threshold | Negative control |
    | :-- | :-- | :-- | :-- | :-- | :-- |
    | Theorem 3.2 | Slope | ✓ consistent | -0.66 [-0.7, -0.62] | ≤ -0.58 | μ constant: -0.1 |
    <BLANKLINE>
    *Consistent* means that the measurement agrees with a claim that no computation can prove.
    """

    def __init__(self) -> None:
        self._claims: dict[str, Claim] = {}  # keyed by `Claim.key`, so that rerunning a cell is idempotent
        self._unchecked: dict[str, str] = {}

    def add(
        self,
        result: str,
        statement: str,
        measured: Interval | SupportsFloat,
        *,
        at_least: float = -math.inf,
        above: float = -math.inf,
        at_most: float = math.inf,
        below: float = math.inf,
        control: tuple[str, Interval | SupportsFloat] | None = None,
        kind: str = "finding",
        caveat: str = "",
        cannot_tell: str = "",
        recorded: Sequence["Record"] = (),
        approximate: bool = False,
    ) -> None:
        """Compare `measured` with the limits, and store the resulting claim.

        An `Interval` must lie entirely inside the limits or entirely outside them; otherwise the verdict is
        "inconclusive". So is that of NaN, and of a tie with `above` or `below`. Values are compared to nine
        significant digits. A claim with the same `result` and `statement` is replaced.

        Parameters
        ----------
        result : str
            The paper's result, such as "Theorem 3.2".
        statement : str
            The part of `result` that is tested.
        measured : float or Interval
            The measurement.
        at_least : float, default=-inf
            Inclusive lower limit.
        above : float, default=-inf
            Strict lower limit, for a claim that a quantity increases or exceeds another.
        at_most : float, default=inf
            Inclusive upper limit.
        below : float, default=inf
            Strict upper limit.
        control : tuple of (str, float or Interval), optional
            The name and measurement of a negative control, such as a wrong schedule. Unless the control
            violates the limits, a `measured` that satisfies them is inconclusive.
        kind : {"finding", "exact", "corrected", "counterexample"}, default="finding"
            The type of statement, which selects the verdicts for satisfied and for violated limits:

            - "finding", an asymptotic or empirical statement: "consistent" or "not reproduced".
            - "exact", an identity or inequality with every hypothesis met: "holds" or "fails as printed".
            - "corrected", a corrected exact statement: "holds after correction" or "not reproduced".
            - "counterexample", an attempt to refute a statement: "inconclusive" or "fails as printed".
        caveat : str, default=""
            A qualification, displayed as a numbered note.
        cannot_tell : str, default=""
            The reason why this run cannot decide the claim. If non-empty, the verdict is "inconclusive".
        recorded : sequence of Record, default=()
            The recorded tables that `measured` comes from, if this run did not compute it.
        approximate : bool, default=False
            Whether `measured` comes from a float32 network, and is therefore prefixed with "≈".

        Raises
        ------
        InputError
            If `kind` is unknown, or no limit is finite.
        """
        require_choice("kind", kind, _VERDICTS)
        all_limits = {"≥": at_least, ">": above, "≤": at_most, "<": below}
        limits = {relation: limit for relation, limit in all_limits.items() if not math.isinf(limit)}
        if not limits:
            raise InputError(
                f"claim {statement!r} has no finite threshold; set at_least, above, at_most or below"
            )
        pass_verdict, fail_verdict = _VERDICTS[kind]
        verdict = _compute_verdict(measured, limits, kind)
        cannot_tell = cannot_tell or _get_undefined_reason(measured)
        digits = 3 if approximate else _count_required_digits(measured, limits)
        control_text = ""
        if control is not None:
            if not isinstance(control, tuple | list) or len(control) != 2:
                raise InputError(f"control must be a pair (name, measured), got {control!r}")
            control_name, control_value = control
            control_text = f"{control_name}: {number(control_value, digits, approximate=approximate)}"
            if verdict == pass_verdict and _compute_verdict(control_value, limits, kind) != fail_verdict:
                cannot_tell = cannot_tell or _CONTROL_CAVEAT
        claim = Claim(
            result,
            statement,
            verdict=INCONCLUSIVE if cannot_tell else verdict,
            measured=number(measured, digits, approximate=approximate),
            threshold=", ".join(
                f"{relation} {limit:.{max(digits, 4)}g}" for relation, limit in limits.items()
            ),
            caveat=f"{cannot_tell} {caveat}".strip(),
            records={record.name: record.describe_parameters() for record in recorded},
            control=control_text,
        )
        self._claims[claim.key] = claim

    def unchecked(self, result: str, reason: str) -> None:
        """Register a `result` that no computation can check, so that the ledger lists it as unchecked.

        Parameters
        ----------
        result : str
            The paper's result, such as "Lemma 2".
        reason : str
            Why `result` cannot be checked.
        """
        self._unchecked[result] = reason

    def conclude(self, text: str) -> None:
        """Display `text` as the notebook's conclusion. `ntkcompanion run` also prints it.

        Parameters
        ----------
        text : str
            Plain text, with one paragraph per line. Markup in it is escaped.
        """
        lines = [replace_control_characters(line) for line in text.split("\n")]
        show_markdown("\n\n".join(map(escape_markdown, lines)), conclusion="\n".join(lines))

    def show(self) -> None:
        """Display the verdicts with numbered caveats, and store them in the output's metadata."""
        claims = list(self._claims.values())
        unchecked_notes = [f"Not checked, {result}: {reason}" for result, reason in self._unchecked.items()]
        show_markdown(
            "\n\n".join([format_claims(claims), *unchecked_notes, format_verdict_legend(claims)]),
            claims=[asdict(claim) for claim in claims],
            unchecked=self._unchecked,
        )


def _get_undefined_reason(measured: Interval | SupportsFloat) -> str:
    """Return why `measured` cannot be evaluated, or "". One finite endpoint suffices to refute a claim."""
    if not isinstance(measured, Interval):
        return _UNDEFINED_CAVEAT if math.isnan(measured) else ""
    if math.isfinite(measured.low) or math.isfinite(measured.high):
        return ""
    return _UNDEFINED_CAVEAT if math.isnan(measured.value) else "Too few replications for an interval."


def _get_endpoints(measured: Interval | SupportsFloat, limits: dict[str, float]) -> list[float]:
    """Return the rounded endpoints of `measured`. If a limit is 0, those below `ZERO_TOLERANCE` become 0."""
    endpoints = [measured.low, measured.high] if isinstance(measured, Interval) else [float(measured)]
    return [
        0.0 if 0 in limits.values() and abs(endpoint) < ZERO_TOLERANCE else round_to_nine_digits(endpoint)
        for endpoint in endpoints
    ]


def _compute_verdict(measured: Interval | SupportsFloat, limits: dict[str, float], kind: str) -> str:
    """Return the verdict of `kind`: pass if all endpoints satisfy all `limits`, fail if all violate one."""
    pass_verdict, fail_verdict = _VERDICTS[kind]
    endpoints = _get_endpoints(measured, limits)
    satisfies_all = True
    for relation, limit in limits.items():
        satisfies, violates = _COMPARISONS[relation]
        if all(violates(endpoint, round_to_nine_digits(limit)) for endpoint in endpoints):
            return fail_verdict
        satisfies_all &= all(satisfies(endpoint, round_to_nine_digits(limit)) for endpoint in endpoints)
    return pass_verdict if satisfies_all else INCONCLUSIVE


def _count_required_digits(measured: Interval | SupportsFloat, limits: dict[str, float]) -> int:
    """Return the significant digits, from 3 to 9, that distinguish `measured` from each unequal limit."""
    pairs = list(product(_get_endpoints(measured, limits), map(round_to_nine_digits, limits.values())))
    for digits in range(3, 9):
        if all(value == limit or f"{value:.{digits}g}" != f"{limit:.{digits}g}" for value, limit in pairs):
            return digits
    return 9
