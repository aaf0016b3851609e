"""The sections that give the scores, the curves, the groups and the comparisons."""

from collections.abc import Iterator

import pandas as pd

from ehrstudy import tables
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.evaluation.comparison import Comparison
from ehrstudy.metrics.registry import METRICS, named_at
from ehrstudy.privacy.statement import text
from ehrstudy.report import figures, wording
from ehrstudy.report.findings import Findings
from ehrstudy.report.parts import MISSING, CaptionedFigure, CaptionedTable, Part, Prose

_AT_A_THRESHOLD = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
}
_PANELS_IN_A_FIGURE = 12


def discrimination(findings: Findings) -> Iterator[Part]:
    """The scores of ranking, and what became of each risk group."""
    metrics, evaluation = _reported("discrimination", findings), findings.evaluation
    intervals = "Intervals are 95%."
    if isinstance(evaluation, Evaluation):
        intervals = "Intervals are 95%, from resampling patients."
    yield Prose(f"Does the model rank the patients rightly? {_explanations(metrics)} {intervals}")
    yield from _score_tables("Discrimination", metrics, findings)
    if findings.curve("cumulative_incidence").empty:
        return
    as_survival = not has_competing_events(findings)
    what = "survival" if as_survival else "cumulative incidence"
    method = "Kaplan-Meier" if as_survival else "Aalen-Johansen"
    yield CaptionedFigure(
        figures.risk_groups(findings, as_survival, wording.time_unit(evaluation)),
        f"Observed {what} by group of predicted risk ({method}), with 95% bands. The further "
        "apart the curves, the better the model separates patients.",
        f"Observed {what} over time, with a line for each group of predicted risk.",
        name="risk-groups",
    )


def has_competing_events(findings: Findings) -> bool:
    """Whether competing events count as such. A private report goes by its question alone."""
    evaluation = findings.evaluation
    if isinstance(evaluation, PrivateEvaluation):
        return any(counts.grid.has_competing for counts in evaluation.counts.values())
    ended = evaluation.truth.competing
    return ended is not None and bool(ended.any())


def calibration(findings: Findings) -> Iterator[Part]:
    """The scores of accuracy and calibration, and the calibration curve."""
    metrics = _reported("calibration", findings)
    prose = f"Are the risks of the right size? {_explanations(metrics)}"
    if findings.evaluation.horizons:
        prose += " Patients censored before the horizon are allowed for by weighting the others."
    yield Prose(prose)
    yield from _score_tables("Accuracy and calibration", metrics, findings)
    if len(findings.curve("band_observed")):
        yield CaptionedFigure(
            figures.calibration(findings),
            "Calibration, with 95% intervals, above the distribution of the predicted risks. Where "
            "the curve lies below the diagonal, the risks are too high.",
            "Observed against predicted risk, above a histogram of the predicted risks.",
            name="calibration",
        )
    elif findings.one("auroc") is None:
        yield Prose("Too few patients have the event, or are without it, to draw the curves.")


def decisions(findings: Findings) -> Iterator[Part]:
    """The decision curve, and the accuracy at each of the user's thresholds."""
    chosen = findings.evaluation.thresholds
    yield Prose(
        "A threshold is the risk at which you would treat, test or refer. Net benefit is the share "
        "of patients who are rightly flagged, less those wrongly flagged times the threshold's "
        "odds. The model helps where it is above both treating all and treating none."
    )
    if len(findings.curve("net_benefit")):
        yield CaptionedFigure(
            figures.decision_curve(findings),
            "Decision curve, with its 95% band. Each dot is a threshold that was judged.",
            "Net benefit against the risk threshold, for the model and for treating all or none.",
            name="decision-curve",
        )
    else:
        yield Prose(
            "There is no decision curve. It needs one kind of event, and a threshold with enough "
            "patients on each side."
        )
    cells: dict[str, dict[str, str]] = {}
    for metric, heading in (_AT_A_THRESHOLD | {"net_benefit": "Net benefit"}).items():
        for row in findings.curve(metric).itertuples():
            if any(f"{threshold:g}" == f"{row.threshold:g}" for threshold in chosen):
                cell = wording.score(row) if metric == "net_benefit" else wording.percentages(row)
                cells.setdefault(wording.percent(row.threshold), {})[heading] = cell
    if cells:
        table = pd.DataFrame.from_dict(cells, "index").rename_axis("Threshold")
        yield CaptionedTable(table, "Flagging the patients whose risk is at least the threshold.")
    if withheld := [name for name in map(wording.percent, chosen) if name not in cells]:
        yield Prose(
            f"Nothing is shown at {wording.listed(withheld)}, because too few patients with the "
            "event, or without it, lie on one side or between it and another threshold."
        )
    if not chosen:
        yield Prose("For sensitivity, specificity and predictive values, give `thresholds`.")


def groups(findings: Findings) -> Iterator[Part]:
    """A forest plot of the groups, and a calibration curve for each."""
    scored = [group for group in findings.groups if findings.one("auroc", group)]
    if not scored:
        yield Prose("No group has a score.")
        return
    yield Prose(
        "Among many groups, some differ by chance. So the answer names a group only if it stands "
        "out after allowing for their number, which the 95% intervals here do not. A group whose "
        "patients are more alike has a lower AUROC even under a correct model."
    )
    everyone = ["all"] if findings.one("auroc") else []
    yield CaptionedFigure(
        figures.forest(findings, everyone + scored),
        "Ranking and calibration in each group, with 95% intervals.",
        "A forest plot of AUROC and of expected over observed, with a line for each group.",
        name="groups",
    )
    drawn = [group for group in scored if len(findings.curve("smooth_calibration", group))]
    for number, start in enumerate(range(0, len(drawn), _PANELS_IN_A_FIGURE), 1):
        yield CaptionedFigure(
            figures.group_panels(findings, drawn[start : start + _PANELS_IN_A_FIGURE]),
            "Smooth calibration in each group, with 95% bands.",
            "A small panel of observed against predicted risk for each group.",
            name="calibration-by-group" + (f"-{number}" if number > 1 else ""),
        )


def comparison(findings: Findings, compared: Comparison) -> Iterator[Part]:
    """One comparator's scores, and the model's paired differences from them."""
    name, rows = compared.name, findings.rows[findings.rows.model == compared.name]
    lacking = "Every patient has its score."
    if compared.lacking:
        lacking = (
            f"Patients who lack its score ({findings.count(compared.lacking)}) are left out of "
            "both sides of the comparison."
        )
    kind = "It is read as a risk by the main horizon."
    if not compared.is_risk:
        kind = "It is read as a score in which higher is riskier, so only its ranking is compared."
    elif not findings.evaluation.horizons:
        kind = "It is read as a risk."
    remarks = map(text, map(wording.without_counts, compared.remarks))
    yield Prose(" ".join([f"**{text(name)}.**", kind, lacking, *remarks]))
    cells = {row.metric: wording.score(row) for row in rows.itertuples()}
    lines = {
        metric.heading: [cells[key], cells.get(f"{key}_difference", MISSING)]
        for key, metric in METRICS.items()
        if key in cells
    }
    if lines:
        table = pd.DataFrame.from_dict(lines, "index", columns=["Its score", "Difference"])
        yield CaptionedTable(
            table.rename_axis("Measure"),
            f"The model against {name}. A difference is the model's score less the other's, on the "
            "same patients and resamples. Above zero favours the model, except in Brier score.",
        )


def importance(findings: Findings) -> Iterator[Part]:
    """The inputs that the risks depend on most."""
    yield Prose(
        "Each bar is how far the risks move, on average, when each patient is given another "
        "patient's value of that input (permutation importance). It shows what the model relies "
        "on, and not what causes the outcome."
    )
    rows = findings.own[findings.own.metric == "importance"]
    effects = rows.set_index(rows.setting.str.removeprefix("predictor=")).value
    if effects.empty:
        yield Prose("Too few patients differ in any input to draw these bars.")
        return
    alt = f"Horizontal bars, the longest for {', '.join(effects.index[:3])}."
    caption = "The inputs that move the risks most."
    yield CaptionedFigure(figures.importance(effects), caption, alt, name="importance")


def _reported(measures: str, findings: Findings) -> list[str]:
    """The metrics of discrimination or of calibration that the model has rows of."""
    present = set(findings.scores.metric)
    return [name for name in METRICS if METRICS[name].measures == measures and name in present]


def _explanations(metrics: list[str]) -> str:
    return " ".join(METRICS[name].explanation for name in metrics)


def _score_tables(title: str, metrics: list[str], findings: Findings) -> Iterator[Part]:
    """The scores of each group: a table for each horizon, and one over all follow-up."""
    horizons = findings.evaluation.horizons

    def table(names: list[str], position: int) -> pd.DataFrame:
        headings = {named_at(name, horizons, position): METRICS[name].heading for name in names}
        return tables.pivot(
            findings.scores, ["group"], spec=tables.AS_REPORTED, headings=headings, counts=True
        )

    if by_horizon := [name for name in metrics if METRICS[name].by_horizon]:
        names = [wording.horizon(findings.evaluation, name) for name in horizons]
        for position, caption in enumerate(
            [f"{title} by {name}." for name in names] or [f"{title}."]
        ):
            yield CaptionedTable(table(by_horizon, position), caption)
    if overall := [name for name in metrics if not METRICS[name].by_horizon]:
        yield CaptionedTable(table(overall, 0), f"{title} over all follow-up.")
