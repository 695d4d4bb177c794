"""The `Claim` record, which notebooks store in output metadata and the command reads back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._utils.markdown import format_markdown_table

THIS_RUN, RECORDED = "this run", "recorded"
_FAILURE_VERDICTS = ("not reproduced", "fails as printed")
INCONCLUSIVE = "inconclusive"
_VERDICT_MEANINGS = {
    "holds": "an identity or inequality is true in this check",
    "holds after correction": "the corrected statement is true in this check",
    "consistent": "the measurement agrees with a claim that no computation can prove",
    "not reproduced": "the measurement disagrees with the claim",
    "fails as printed": "the measurement is a counterexample to the printed statement",
    INCONCLUSIVE: "this measurement cannot decide the claim",
}


@dataclass(frozen=True)
class Claim:
    """A statement from a paper, with its measurement and verdict. `Claims.add` creates it.

    Numbers are stored as formatted strings. The field names are keys in a notebook's output metadata.

    Parameters
    ----------
    result : str
        The paper's result, such as "Theorem 3.2".
    statement : str
        The part of `result` that was tested.
    verdict : str
        The outcome of the test, such as "consistent" or "inconclusive".
    measured : str
        The measured value or interval.
    threshold : str
        The limits that `measured` was compared with, such as "≤ -0.58".
    caveat : str, default=""
        A qualification of the verdict.
    records : dict of str to str, default={}
        The parameters of each recorded table that `measured` comes from, keyed by table name. Empty if the
        run computed `measured`.
    control : str, default=""
        The name and measurement of the negative control, which should fail the same threshold.

    Examples
    --------
    >>> from ntkcompanion.report import Claim
    >>> claim = Claim("Theorem 3.2", "Slope of the error", "consistent", "-0.66", "≤ -0.58")
    >>> claim.key, claim.source
    ('Theorem 3.2: Slope of the error', 'this run')
    """

    result: str
    statement: str
    verdict: str
    measured: str
    threshold: str
    caveat: str = ""
    records: dict[str, str] = field(default_factory=dict)
    control: str = ""

    @property
    def key(self) -> str:
        """The claim's identifier within its notebook, used in `claims.csv` and in recorded tables."""
        return f"{self.result}: {self.statement}"

    @property
    def source(self) -> str:
        """The origin of the measurement: "recorded" if `records` is non-empty, otherwise "this run"."""
        return RECORDED if self.records else THIS_RUN


def format_verdict(verdict: str) -> str:
    """Return `verdict` as Markdown, after a symbol for a pass, a failure or neither. Failures are bold."""
    if verdict in _FAILURE_VERDICTS:
        return f"**✗ {verdict}**"
    return f"? {verdict}" if verdict == INCONCLUSIVE else f"✓ {verdict}"


def format_verdict_legend(claims: Sequence[Claim]) -> str:
    """Return a Markdown paragraph that defines each verdict that occurs in `claims`."""
    verdicts = {claim.verdict for claim in claims}
    return " ".join(
        f"*{verdict.capitalize()}* means that {meaning}."
        for verdict, meaning in _VERDICT_MEANINGS.items()
        if verdict in verdicts
    )


def format_claims(
    claims: Sequence[Claim],
    extra_columns: dict[str, dict[str, str]] | None = None,
    commands: dict[str, str] | None = None,
) -> str:
    """Return `claims` as Markdown: a table of measured claims, one of recorded claims, and numbered caveats.

    `extra_columns` extends the first table. It maps each column title to its cells, keyed by `Claim.key`.
    `commands` has the same keys, and each of its values is displayed below the claim's statement.
    """
    measured = [claim for claim in claims if claim.source == THIS_RUN]
    recorded = [claim for claim in claims if claim.source == RECORDED]
    caveats = list(dict.fromkeys(claim.caveat for claim in measured + recorded if claim.caveat))
    blocks = []
    if measured:
        blocks.append(_format_claim_table(measured, caveats, extra_columns or {}, commands))
    if recorded:
        table_names = {claim.key: ", ".join(f"`{name}`" for name in claim.records) for claim in recorded}
        parameters = {name: text for claim in recorded for name, text in claim.records.items()}
        blocks += [
            "**Recorded, not measured by this run.** These numbers come from larger experiments, whose "
            "results are stored with the project. The notebook's parameters do not change them.",
            _format_claim_table(recorded, caveats, {"Stored table": table_names}, commands),
            "For readers who want to repeat an experiment, these are its parameters in the code:",
            "\n".join(f"- `{name}`: {text}." for name, text in parameters.items()),
        ]
    blocks += [f"({number}) {caveat}" for number, caveat in enumerate(caveats, 1)]
    return "\n\n".join(blocks)


def _format_claim_table(
    claims: Sequence[Claim],
    caveats: list[str],
    columns: dict[str, dict[str, str]],
    commands: dict[str, str] | None,
) -> str:
    if any(claim.control for claim in claims):
        columns = {"Negative control": {claim.key: claim.control for claim in claims}} | columns
    rows = []
    for claim in claims:
        note = f" ({caveats.index(claim.caveat) + 1})" if claim.caveat else ""
        statement = f"{claim.statement}<br>`{commands[claim.key]}`" if commands else claim.statement
        verdict = format_verdict(claim.verdict) + note
        cells = [claim.result, statement, verdict, claim.measured, claim.threshold]
        rows.append(cells + [column.get(claim.key, "") for column in columns.values()])
    return format_markdown_table(["Result", "Claim", "Verdict", "Measured", "Threshold", *columns], rows)
