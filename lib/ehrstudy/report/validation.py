"""The validation report of an evaluation, exact or private, as sections that may be shared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ehrstudy import plots
from ehrstudy.errors import StudyError
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.evaluation.comparison import Comparison
from ehrstudy.report import context, disclosure, model_summary, performance, results
from ehrstudy.report.answer import answer
from ehrstudy.report.findings import AnyEvaluation, Findings
from ehrstudy.report.identity import Identity
from ehrstudy.report.parts import CaptionedTable, Part, Prose, without_links


@dataclass(frozen=True, eq=False)
class ValidationReport:
    """What a report shows. All of it has passed the disclosure rules.

    Attributes:
        opening: What it says first: whether it is differentially private, and what it is of.
        sections: The parts of each section, by its title, in order.
        rows: The rows of its results.csv.
        identity: The content of its report.json.
        owner_only: Whether it may hold small counts, so that only its owner may read its files.
    """

    opening: list[Part]
    sections: dict[str, list[Part]]
    rows: pd.DataFrame
    title: str = "Validation report"
    identity: Identity | None = None
    owner_only: bool = False


def make_report(
    evaluation: AnyEvaluation,
    model_statement: str | None = None,
    comparisons: Sequence[Comparison] = (),
    min_count: int = disclosure.SMALLEST,
) -> ValidationReport:
    """The report of an evaluation.

    Args:
        evaluation: Exact or private. A private one holds only values with noise added.
        model_statement: The text of a saved model's privacy.md, which an exact report includes.
            By default that statement is written afresh.
        comparisons: Other scores for the patients of an exact evaluation.
        min_count: The smallest count that is shown. With 0, counts are exact. Those of public
            data always are.
    """
    seen: bool | None = None
    if isinstance(evaluation, PrivateEvaluation):
        require_private_options(min_count, bool(comparisons))
        smallest, is_public = min_count, False
    else:
        is_public = evaluation.cohort.public
        smallest = 0 if is_public or min_count <= 1 else min_count
        evaluation = evaluation.to_share(smallest)
        seen = False if evaluation.refits else evaluation.model.has_seen(evaluation.cohort)
    findings = Findings.of(evaluation, comparisons, smallest)

    sections: dict[str, Iterable[Part]] = {
        "The answer": answer(findings, seen),
        "The model and the patients": context.patients(findings, seen),
        "Predictors": context.predictors(findings),
        "Discrimination": performance.discrimination(findings),
        "Accuracy and calibration": performance.calibration(findings),
        "Decisions": performance.decisions(findings),
    }
    if findings.groups:
        sections["Groups"] = performance.groups(findings)
    if comparisons:
        by_comparator = (performance.comparison(findings, compared) for compared in comparisons)
        sections["Comparison"] = [part for parts in by_comparator for part in parts]
    sections["The model's effects"] = model_summary.section(findings.summary)
    if isinstance(evaluation, Evaluation):
        sections["What drives the risks"] = performance.importance(findings)
        sections["The model's privacy"] = context.model_privacy(evaluation, model_statement)
    else:
        sections["Privacy statement"] = context.report_privacy(evaluation)
    shown = {title: _captioned(parts, findings) for title, parts in sections.items()}
    shown["Reporting checklist"] = list(context.checklist(findings))

    identity = Identity.of(evaluation.model, evaluation.horizons, evaluation.competing)
    if findings.is_internal or seen:
        identity = identity.model_copy(update={"validation": "apparent" if seen else "internal"})
    return ValidationReport(
        _captioned(context.opening(findings), findings),
        shown,
        findings.rows[results.COLUMNS],
        title="Internal validation report" if findings.is_internal else "Validation report",
        identity=identity,
        owner_only=smallest < disclosure.SMALLEST and not is_public,
    )


def require_private_options(min_count: int, compares: bool) -> None:
    """Refuse what a private report cannot give. Call it before any privacy is spent."""
    if min_count < disclosure.SMALLEST:
        raise StudyError(
            f"A private report has no exact counts, so min_count cannot be under "
            f"{disclosure.SMALLEST}. Leave out --min-count, or else --epsilon."
        )
    if compares:
        raise StudyError(
            "A private report has no paired comparison. Compare in a report without --epsilon, "
            "which stays with you; or evaluate each saved model with --epsilon, and set their "
            "scores side by side."
        )


def _captioned(parts: Iterable[Part], findings: Findings) -> list[Part]:
    """The ``parts`` with no link in their prose, and with the data and the rules in captions."""
    evaluation, source = findings.evaluation, ""
    if isinstance(evaluation, Evaluation):
        source = f" Data: {plots.spelled('dataset', evaluation.cohort.name)}."
    shown: list[Part] = []
    for part in parts:
        if isinstance(part, Prose):
            markdown = part.markdown
            if findings.smallest >= disclosure.SMALLEST and isinstance(evaluation, Evaluation):
                markdown = disclosure.protect_text(markdown)
            shown.append(Prose(without_links(markdown)))
            continue
        caption = part.caption + source
        has_counts = isinstance(part, CaptionedTable) and {"patients", "remaining"} & {*part.table}
        if has_counts and findings.smallest:
            caption += f" {disclosure.note(findings.smallest)}"
        shown.append(replace(part, caption=caption))
    return shown
