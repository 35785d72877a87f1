"""The text of a failed check: the verdict on every array, and details for the first wrong ones."""

import textwrap
from collections.abc import Iterable

import numpy as np

from layerkit.testing import diagnosis
from layerkit.testing.differences import Verdict
from layerkit.testing.findings import Finding, examine, move_nearby
from layerkit.testing.subjects import Subject

DETAILED = 6  # wrong arrays get details, each of which takes hundreds of forward passes
NAMED = 100  # arrays of each verdict are listed by name
LABELS = {Verdict.WRONG: "Wrong", Verdict.RIGHT: "Right", Verdict.UNCLEAR: "Could not be checked"}


def describe(subject: Subject, findings: Iterable[Finding], rtol: float) -> str:
    """Return the message for findings of which at least one is wrong."""
    verdicts, (first, *others) = _survey(subject, findings, rtol, DETAILED)
    lines = [f"{subject.title}: the {first[0]}", *first[1:]]
    for heading, *details in others:
        lines += [f"The {heading}", *(f"  {line}" for line in details)]
    lines += _listing(subject, verdicts, "")
    if list(verdicts.values()).count(Verdict.WRONG) > DETAILED:
        lines.append(f"Only the first {DETAILED} wrong arrays are shown in detail.")
    return "\n  ".join(lines)


def overview(subject: Subject, findings: Iterable[Finding], rtol: float) -> str:
    """Return only the verdicts, for a model whose fault has been traced to a part."""
    verdicts, _ = _survey(subject, findings, rtol, detailed=0)
    return "\n  ".join(_listing(subject, verdicts, "Through the whole model: "))


def _survey(
    subject: Subject, findings: Iterable[Finding], rtol: float, detailed: int
) -> tuple[dict[int, Verdict], list[list[str]]]:
    """Return each variable's verdict, and a paragraph for the first `detailed` wrong ones."""
    verdicts: dict[int, Verdict] = {}
    paragraphs: list[list[str]] = []

    def record(findings: Iterable[Finding]) -> None:
        wrong = []
        for finding in findings:
            known = verdicts.get(finding.index, Verdict.UNCLEAR)
            if known is not Verdict.WRONG and finding.verdict is Verdict.WRONG:
                verdicts[finding.index] = Verdict.WRONG
                wrong.append(finding)
            elif known is Verdict.UNCLEAR:
                verdicts[finding.index] = finding.verdict
        paragraphs.extend(_paragraphs(subject, wrong[: detailed - len(paragraphs)], rtol))

    record(findings)
    if set(verdicts.values()) != {Verdict.WRONG}:
        # An array is only called right after the second look that a passing check would give it.
        given, rng = [v.array.copy() for v in subject.variables], np.random.default_rng(0)
        try:
            move_nearby(subject, rng)
            if np.isfinite(outputs := subject.outputs()).all():
                record(examine(subject, outputs, rng, rtol))
        finally:
            for variable, array in zip(subject.variables, given, strict=True):
                variable.array[...] = array
    return verdicts, paragraphs


def _paragraphs(subject: Subject, wrong: list[Finding], rtol: float) -> Iterable[list[str]]:
    mismatches = [finding.mismatch for finding in wrong if finding.mismatch]
    hints = diagnosis.hints(subject, mismatches, rtol)
    for finding in wrong:
        lines = [f"gradient for {subject.variables[finding.index].name} is {finding.fault}."]
        if finding.mismatch:
            lines += diagnosis.worst_element(finding.mismatch, rtol)
        if hint := finding.hint or hints.get(finding.index):
            lines.append(f"Hint: {hint}")
        yield lines


def _listing(subject: Subject, verdicts: dict[int, Verdict], opening: str) -> list[str]:
    sentences = []
    for verdict, label in LABELS.items():
        names = [v.name for i, v in enumerate(subject.variables) if verdicts[i] is verdict]
        if names:
            more = f" and {len(names) - NAMED} more" * (len(names) > NAMED)
            sentences.append(f"{label}: {', '.join(names[:NAMED])}{more}.")
    text = opening + " ".join(sentences)
    return textwrap.wrap(text, 118, subsequent_indent="  ", break_on_hyphens=False)
