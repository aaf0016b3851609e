"""The report's first section: whether the model can be used here, in computed sentences."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from ehrstudy.evaluation import PrivateEvaluation
from ehrstudy.privacy.statement import text
from ehrstudy.report import table_one
from ehrstudy.report.findings import EVENTS_NEEDED, Findings
from ehrstudy.report.parts import Part, Prose
from ehrstudy.report.wording import bullets, inline, listed, percent

_RANKING = {0.9: "very well", 0.8: "well", 0.7: "fairly well", 0.6: "modestly", 0.0: "poorly"}
_SLIGHT = 1.1  # a ratio or a slope within this factor of 1 seldom changes a decision
# An interval within these factors of 1 rules out a serious error.
_TOLERABLE = {"expected_over_observed": 1.25, "calibration_slope": 1.5}
_IN_THE_LARGE, _SLOPE = "expected_over_observed_adjusted", "calibration_slope_adjusted"


def answer(findings: Findings, seen: bool | None) -> Iterator[Part]:
    """The conclusion and the next step, and then a line for each question behind them.

    ``seen`` is whether the model was fitted to these patients.
    """
    conclusion, next_step = _conclusion(findings, seen)
    yield Prose(f"**{conclusion}** Next step: {next_step}")
    lines = {
        "Ranking.": _ranking(findings),
        "Calibration.": _calibration(findings),
        "Groups.": _groups(findings),
        "Decisions.": _decisions(findings),
        "Comparison.": " ".join(_comparisons(findings)),
        "Patients.": " ".join(_patients(findings)),
        "Enough events?": _events(findings),
    }
    yield bullets(f"**{title}** {line}" for title, line in lines.items() if line)


def _verdict(findings: Findings, metric: str, group: str = "all") -> str:
    row = findings.one(metric, group)
    return row.verdict if row else ""


def _errors(findings: Findings, group: str = "all") -> list[str]:
    """How the risks are clearly and more than slightly wrong, such as "too high"."""
    rows = [findings.one(metric, group) for metric in (_IN_THE_LARGE, _SLOPE)]
    return [row.verdict for row in rows if row and row.verdict and not _is_slight(row)]


def _is_slight(row: Any) -> bool:
    return bool(1 / _SLIGHT < row.value < _SLIGHT)


def _is_precise(row: Any) -> bool:
    """Whether an interval rules out a serious error."""
    return bool(row and 1 / _TOLERABLE[row.metric] <= row.low <= row.high <= _TOLERABLE[row.metric])


def _is_settled(findings: Findings) -> bool:
    """Whether each measure of calibration is known to be tolerable, or else notably wrong."""
    for metric in _TOLERABLE:
        test = findings.one(f"{metric}_adjusted")
        is_wrong = test and test.verdict and not _is_slight(test)
        if not (is_wrong or _is_precise(findings.one(metric))):
            return False
    return True


def _doubts(findings: Findings) -> bool:
    """Whether a 95% interval points to a notable error that its stricter test does not confirm."""
    return any(
        (row.high < 1 or row.low > 1) and not _is_slight(row)
        for metric in ("expected_over_observed", "calibration_slope")
        if (row := findings.one(metric)) and not _verdict(findings, f"{metric}_adjusted")
    )


def _has_enough_events(findings: Findings) -> bool:
    """Judged on the counts as they are shown. Of several classes, every one must have enough."""
    rows = findings.scores.query("metric == 'auroc'").dropna(subset="events")
    if "all" in set(rows.group):
        rows = rows[rows.group == "all"]
    fewest = min([*rows.events, *(rows.patients - rows.events)], default=0)
    return bool(fewest >= EVENTS_NEEDED * _row_limit(findings))


def _row_limit(findings: Findings) -> int:
    """The most that one patient adds to a count. A private report counts rows, not patients."""
    evaluation = findings.evaluation
    return evaluation.row_limit if isinstance(evaluation, PrivateEvaluation) else 1


def _conclusion(findings: Findings, seen: bool | None) -> tuple[str, str]:
    """The gravest finding, and what to do about it."""
    auroc = findings.one("auroc")
    more = "validate it on more patients, or pool this report with other sites' (`ehrstudy pool`)."
    if seen:
        return (
            "This is no validation, because the model was fitted to these patients.",
            "evaluate it on other patients, or cross-validate it with `ehrstudy fit --report`.",
        )
    if auroc is None or pd.isna(auroc.low):
        return "These data cannot tell whether the model can be used here.", more
    if auroc.low <= 0.5:
        if auroc.high >= 0.7 and not _has_enough_events(findings):
            return "These data cannot tell whether the model can be used here.", more
        return (
            "Do not use the model here: it is not shown to rank patients better than chance.",
            "check that the predictors and the outcome are coded as in training. If they are, fit "
            "a new model.",
        )
    if errors := _errors(findings):
        remedy = (
            "check the units and the outcome's definition. Then recalibrate it to these patients "
            "with `ehrstudy update`, and validate the new model on others."
        )
        if findings.is_internal:
            remedy = "try another kind of model (`--model`), or fit this one to more patients."
        return f"Do not use the model as it is: its risks are {' and '.join(errors)}.", remedy
    if failed := [group for group in findings.groups if _errors(findings, group)]:
        return (
            f"The model is miscalibrated in {listed(failed)}.",
            "find out why before it is used for those patients. It may need another predictor, or "
            "recalibration within the group.",
        )
    if better := [name for name, row in _differences(findings) if row.high < 0]:
        return (
            f"The model ranks these patients less well than {listed(better)}.",
            "use the better one instead, or fit a model that has it as a predictor.",
        )
    if not (_has_enough_events(findings) and _is_settled(findings)) or _doubts(findings):
        return "The model shows no clear fault, but these data are too few to be sure.", more
    benefit = findings.curve("net_benefit")
    if len(benefit) and "better" not in set(benefit.verdict):
        return (
            "The model's risks are about right, but it is not shown to improve decisions.",
            "look for stronger predictors before it guides care.",
        )
    if findings.is_internal:
        return (
            "The model holds up among patients like those it was fitted to.",
            "validate it at another site, or in a later period, with `ehrstudy evaluate`.",
        )
    return (
        "The model holds up among these patients.",
        "agree on a threshold with clinicians, and test in a prospective study whether acting on "
        "it improves care.",
    )


def _ranking(findings: Findings) -> str:
    row = findings.one("auroc")
    if row is None:
        return "There is no score, because too few patients have the event or are without it."
    how = next(words for least, words in _RANKING.items() if row.value >= least)
    if row.low <= 0.5:
        how = "in the wrong order" if row.high < 0.5 else "no better than chance might"
    share = float(f"{row.value:.2f}")  # rounded as the AUROC beside it is
    return (
        f"The model ranks patients {how}. Of two patients, one with the event and one without, it "
        f"gives the first the higher risk {share:.0%} of the time (AUROC {inline(row)})."
    )


def _calibration(findings: Findings) -> str:
    ratio, slope = findings.one("expected_over_observed"), findings.one("calibration_slope")
    if ratio is None:
        return ""
    if verdict := _verdict(findings, _IN_THE_LARGE):
        degree = "slightly " if _is_slight(ratio) else ""
        line = f"Its risks are {degree}{verdict} on average"
    elif _is_precise(ratio):
        line = "Its risks are about right on average"
    else:
        line = "Its risks are not clearly too high or too low, though a serious error is possible"
    predicted, observed = findings.one("mean_predicted_risk"), findings.one("observed_risk")
    if predicted and observed:
        line += (
            f": it predicts {percent(predicted.value)} where {percent(observed.value)} was observed"
        )
    line += f" (expected over observed {inline(ratio)})."
    if slope is None:
        return line
    spread = {
        "too extreme": "They are {}too extreme: high and low risks lie too far apart",
        "too moderate": "They are {}too moderate: high and low risks lie too close together",
        "": "High and low risks are not clearly too far apart or too close",
    }[_verdict(findings, _SLOPE)]
    degree = "slightly " if _is_slight(slope) else ""
    line += f" {spread.format(degree)} (calibration slope {inline(slope)})."
    if _doubts(findings):
        line += " An interval excludes the ideal, but among so many tests that may be chance."
    return line


def _groups(findings: Findings) -> str:
    tested = [group for group in findings.groups if findings.one(_IN_THE_LARGE, group)]
    untested = [group for group in findings.groups if group not in tested]
    if not findings.groups:
        return "None was scored. To see whom it fails, give `groups` with enough patients in each."
    lines = [
        f"In {text(group)}, {' and '.join(faults)}."
        for group in tested
        if (faults := list(_faults(findings, group)))
    ]
    if tested:
        subject = "No other group" if lines else "No group"
        if len(lines) < len(tested):
            lines.append(f"{subject} clearly differs from the patients as a whole.")
        lines.append("This allows for the number of groups, and a small one could hide a fault.")
    if untested:
        lacking = "events, or too little follow-up," if findings.evaluation.horizons else "events"
        lines.append(f"There are too few {lacking} to tell in {listed(untested)}.")
    return " ".join(lines)


def _faults(findings: Findings, group: str) -> Iterator[str]:
    """How a group differs. A fault that everyone has is named only if the group's is distinct."""

    def own_verdict(metric: str) -> str:
        verdict = _verdict(findings, metric, group)
        if not verdict or verdict != _verdict(findings, metric):
            return verdict
        is_worse = _is_slight(findings.one(metric)) and not _is_slight(findings.one(metric, group))
        return verdict if is_worse else ""

    verdict = own_verdict(_IN_THE_LARGE)
    relative = _verdict(findings, "expected_over_observed_relative", group)
    if relative and not verdict and _verdict(findings, _IN_THE_LARGE):
        verdict = f"{relative}, for the events observed, than among all patients"
    if verdict:
        ratio = findings.one("expected_over_observed", group)
        yield f"the risks are {verdict} (expected over observed {inline(ratio)})"
    if verdict := own_verdict(_SLOPE):
        yield f"the risks are {verdict} (slope {inline(findings.one('calibration_slope', group))})"
    if verdict := _verdict(findings, "auroc_relative", group):
        how = "less well" if verdict == "lower" else "better"
        yield f"it ranks patients {how} (AUROC {inline(findings.one('auroc', group))})"


def _decisions(findings: Findings) -> str:
    benefit = findings.curve("net_benefit")
    if benefit.empty:
        return "No threshold could be judged." if findings.one("observed_risk") else ""
    runs: dict[str, list[str]] = {"better": [], "worse": [], "": []}
    for verdict, points in groupby(benefit.itertuples(), lambda point: point.verdict):
        first, *others = (percent(point.threshold) for point in points)
        runs[verdict].append(f"from {first} to {others[-1]}" if others else f"of {first}")
    line = "At no threshold that could be judged is it clearly better than treating all or none."
    if runs["better"]:
        line = (
            "Acting on it is clearly better than treating all or none at risk thresholds "
            f"{listed(runs['better'])}."
        )
    if runs["worse"]:
        line += f" It is clearly worse than one of those at thresholds {listed(runs['worse'])}."
    return line


def _differences(findings: Findings) -> Iterator[tuple[str, Any]]:
    for comparison in findings.comparisons:
        if row := findings.one("auroc_difference", model=comparison.name):
            yield comparison.name, row


def _comparisons(findings: Findings) -> Iterator[str]:
    for name, row in _differences(findings):
        how = "better than" if row.low > 0 else "less well than" if row.high < 0 else ""
        how = how or "neither clearly better nor worse than"
        yield f"It ranks patients {how} {text(name)} (difference in AUROC {inline(row)})."


def _patients(findings: Findings) -> Iterator[str]:
    """How they differ from the training patients, and the remarks that qualify every score."""
    if names := table_one.shifted(findings.own):
        yield f"They differ from the training patients in {listed(names)}."
    for remark in findings.evaluation.remarks:
        if "describe only" in remark or "Check its unit" in remark:
            yield text(remark)


def _events(findings: Findings) -> str:
    rows = findings.scores.query("metric == 'auroc' and group == 'all'").dropna(subset="events")
    is_private = isinstance(findings.evaluation, PrivateEvaluation)
    if is_private and findings.one("auroc") is None:
        return "No. At this epsilon they are too few to tell from the noise."
    event = "the event by the horizon" if findings.evaluation.horizons else "the event"
    each, short = "patients", "That is"
    if _row_limit(findings) > 1:
        each, short = "rows", "A patient may have several of those rows, so that may be"
    counted = "".join(
        f"Of {findings.count(row.patients)} {each}, {findings.count(row.events)} had {event}. "
        for row in rows.itertuples()
    )
    minimum = f"the usual minimum of {EVENTS_NEEDED} patients with the event and as many without"
    if not _has_enough_events(findings):
        return f"No. {counted}{short} short of {minimum}. A fault could be missed."
    if not _is_settled(findings):
        cause = ", with the noise," if is_private else ""
        return (
            f"Only in part. {counted}That meets {minimum}, but the intervals of calibration{cause} "
            "are too wide to rule out a serious error."
        )
    return f"Yes. {counted}That meets {minimum}."
