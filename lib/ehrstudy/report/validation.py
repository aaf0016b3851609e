"""The validation report of an evaluation, exact or private, as sections that may be shared."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import pandas as pd
import seaborn as sns

from ehrprep.cohorts.cohort import Cohort
from ehrstudy import plots, tables
from ehrstudy.errors import StudyError
from ehrstudy.estimator import Estimator
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.metrics.registry import METRICS, named_at
from ehrstudy.privacy import statement
from ehrstudy.privacy.statement import text
from ehrstudy.report import disclosure, results
from ehrstudy.report.parts import CaptionedFigure, CaptionedTable, Part, Prose, without_links

CHAPTER = "report"  # in the column `chapter` of results.csv
_MOST_BARS = 15

AnyEvaluation = Evaluation | PrivateEvaluation


@dataclass(frozen=True, eq=False)
class ValidationReport:
    """What a report shows. All of it has passed the disclosure rules.

    Attributes:
        opening: What it says first: whether it is differentially private.
        sections: The parts of each section, by its title, in order.
        rows: The rows of its results.csv.
    """

    opening: list[Part]
    sections: dict[str, list[Part]]
    rows: pd.DataFrame


def make_report(evaluation: AnyEvaluation, model_statement: str | None = None) -> ValidationReport:
    """The report of an evaluation.

    A private evaluation holds only values with noise added, so its report has no section on the
    predictors. An exact report ends with the ``model_statement``, which is the text of a saved
    model's privacy.md. By default that statement is written afresh.
    """
    if isinstance(evaluation, Evaluation):
        evaluation = evaluation.to_share()
    rows = _result_rows(evaluation)
    scores = {
        "Discrimination": _discrimination(evaluation, rows),
        "Accuracy and calibration": _calibration(evaluation, rows),
    }
    if isinstance(evaluation, PrivateEvaluation):
        opening = _private_opening(evaluation)
        sections = {
            "The model and the patients": _private_patients(evaluation),
            **scores,
            "Privacy statement": _private_statement(evaluation),
        }
        spent = {"epsilon": evaluation.statement.epsilon, "delta": evaluation.statement.delta}
    else:
        opening, inputs = _exact_opening(evaluation), evaluation.predictors()
        sections = {
            "The model and the patients": _exact_patients(evaluation),
            "Predictors": _predictors(evaluation, inputs),
            **scores,
            "What drives the risks": _importance(evaluation, inputs),
            "The model's privacy": _model_privacy(evaluation.model, model_statement),
        }
        spent = {"epsilon": math.inf}
    return ValidationReport(
        _disclosed(opening, evaluation),
        {title: _disclosed(parts, evaluation) for title, parts in sections.items()},
        _with_guarantee(rows, spent),
    )


def _result_rows(evaluation: AnyEvaluation) -> pd.DataFrame:
    """The evaluation's table in the columns of results.csv, as it may be shown."""
    rows = results.tidy(evaluation.table, chapter=CHAPTER)
    if isinstance(evaluation, Evaluation):
        if rows.duplicated(results.KEYS).any():
            raise StudyError("Two results have the same keys; tell them apart by their group.")
        if evaluation.cohort.public:
            return rows
    return disclosure.protect_results(rows)


def _with_guarantee(rows: pd.DataFrame, spent: dict[str, float]) -> pd.DataFrame:
    """The ``rows``, headed by what the evaluation ``spent`` and by the model's epsilon.

    The column ``epsilon`` becomes the evaluation's, so that no exact row looks private.
    """
    values = {f"evaluation_{name}": value for name, value in spent.items()}
    values["model_epsilon"] = rows.epsilon.max()
    heading = results.tidy(
        [{"metric": metric, "value": value} for metric, value in values.items()],
        chapter=CHAPTER,
        dataset=next(iter(rows.dataset), ""),
    )
    return results.combine([heading, rows[results.COLUMNS]]).assign(epsilon=spent["epsilon"])


def _disclosed(parts: Iterable[Part], evaluation: AnyEvaluation) -> list[Part]:
    """The ``parts`` as they may be shown. Every part of a report passes through here.

    Prose loses any link. An exact report also names its data in each caption, and unless they are
    public it rounds its counts and withholds the small ones.
    """
    cohort = evaluation.cohort if isinstance(evaluation, Evaluation) else None
    protected = cohort is not None and not cohort.public
    source = "" if cohort is None else f" Data: {plots.spelled('dataset', cohort.name)}."
    shown: list[Part] = []
    for part in parts:
        if isinstance(part, Prose):
            markdown = disclosure.protect_text(part.markdown) if protected else part.markdown
            shown.append(Prose(without_links(markdown)))
        elif isinstance(part, CaptionedTable) and protected:
            # A column with a format of its own holds a statistic, even if its values are whole.
            whole_numbers = disclosure.count_columns(part.table)
            counts = [name for name in whole_numbers if name not in part.formats]
            table = disclosure.protect_table(part.table, counts)
            caption = f"{part.caption}{source} {disclosure.NOTE}"
            shown.append(replace(part, table=table, caption=caption))
        else:
            shown.append(replace(part, caption=part.caption + source))
    return shown


# The sections that every report has


def _discrimination(evaluation: AnyEvaluation, rows: pd.DataFrame) -> Iterator[Part]:
    metrics = _reported("discrimination", rows)
    intervals = ""
    if isinstance(evaluation, Evaluation):
        intervals = " Intervals are 95%, from resampling patients."
    yield Prose(f"Does the model rank the patients rightly? {_explanations(metrics)}{intervals}")
    yield from _score_tables("Discrimination", metrics, evaluation.horizons, rows)


def _calibration(evaluation: AnyEvaluation, rows: pd.DataFrame) -> Iterator[Part]:
    metrics = _reported("calibration", rows)
    yield Prose(
        f"Are the risks of the right size? {_explanations(metrics)} Patients who were censored "
        "before the horizon are allowed for by weighting others like them."
    )
    yield from _score_tables("Accuracy and calibration", metrics, evaluation.horizons, rows)
    if evaluation.curves().empty:
        yield Prose("Too few patients have the event, or are without it, to draw the curves.")
        return
    band = "a band of risk"
    if isinstance(evaluation, Evaluation):
        band += f", with at least {disclosure.SMALLEST} patients on each side of the outcome"
    yield Prose(
        f"Each point below is {band}. On the left, a calibrated model follows the diagonal. On the "
        "right, acting on the model is worthwhile at the thresholds where its net benefit is above "
        "both zero and that of treating everyone."
    )
    alt = "Observed against predicted risk, and net benefit against the risk threshold."
    yield CaptionedFigure(evaluation.plot(), "Calibration and decision curves.", alt)


def _reported(measures: str, rows: pd.DataFrame) -> list[str]:
    """The metrics of discrimination or of calibration that are among the ``rows``."""
    present = set(rows.metric)
    return [name for name in METRICS if METRICS[name].measures == measures and name in present]


def _explanations(metrics: list[str]) -> str:
    return " ".join(METRICS[name].explanation for name in metrics)


def _score_tables(
    title: str, metrics: list[str], horizons: dict[str, float], rows: pd.DataFrame
) -> Iterator[Part]:
    """The scores of each group: a table for each horizon, and one over all follow-up."""

    def table(names: list[str], position: int) -> pd.DataFrame:
        headings = {named_at(name, horizons, position): METRICS[name].heading for name in names}
        return tables.pivot(
            rows, ["group"], spec=tables.AS_REPORTED, headings=headings, counts=True
        )

    if by_horizon := [name for name in metrics if METRICS[name].by_horizon]:
        captions = [f"{title} by {horizon}." for horizon in horizons] or [f"{title}."]
        for position, caption in enumerate(captions):
            yield CaptionedTable(table(by_horizon, position), caption)
    if overall := [name for name in metrics if not METRICS[name].by_horizon]:
        yield CaptionedTable(table(overall, 0), f"{title} over all follow-up.")


def _about(model: Estimator) -> str:
    return f"**{plots.spelled('model', model.name)}.** {text(model.about())}"


def _bullets(lines: Iterable[str]) -> Prose:
    return Prose("\n".join(f"- {text(line)}" for line in lines))


def _below_title(page: str) -> Prose:
    """A privacy statement without its title, and with its headings one level lower."""
    return Prose(re.sub("(?m)^#", "##", page.partition("\n")[2]))


# The sections of an exact report


def _exact_opening(evaluation: Evaluation) -> Iterator[Part]:
    opening = f"**{evaluation.privacy}** for the patients scored in it, and nor is `results.csv`."
    if not evaluation.cohort.public:
        opening += (
            " It names none of them, rounds counts, and withholds what rests on fewer than "
            f"{disclosure.SMALLEST}. For a guarantee, evaluate with `--epsilon`."
        )
    yield Prose(opening)


def _exact_patients(evaluation: Evaluation) -> Iterator[Part]:
    model, cohort = evaluation.model, evaluation.cohort
    everyone = evaluation.row("auroc")
    scored = f"It is scored here on {_count(everyone['patients'], cohort)} patients"
    if "events" in everyone:
        scored += f", of whom {_count(everyone['events'], cohort)} had the event"
    if evaluation.horizons:
        horizon = text(next(iter(evaluation.horizons)))
        ever = _count(evaluation.reaching().row("concordance")["events"], cohort)
        scored += (
            f" by {horizon}, and {ever} at any time. Risks are by {horizon}, unless a table says "
            "otherwise"
        )
    yield Prose(f"{_about(model)} {scored}.")
    if cohort.weights is not None:
        yield Prose(
            "Scores, curves, shares and means use the sampling weights, so they describe the "
            "population that was sampled. Counts of patients and events are not weighted."
        )

    seen = model.has_seen(cohort)
    if seen:
        yield Prose(
            "**These are patients that the model was fitted to**, all or many of them. The figures "
            "below flatter it, and are no validation."
        )
    elif seen is None:
        yield Prose(
            "This model keeps too little of its training patients to tell whether these are "
            "the same. If they are, the figures below flatter it."
        )

    lines = list(evaluation.remarks)
    if evaluation.reading:
        lines = evaluation.reading.lines(lambda count: _count(count, cohort)) + lines
    if lines:
        yield _bullets(lines)

    steps = cohort.dropped.set_index("step").rename_axis("Step")
    changed = (steps.dropped > 0) | (steps.remaining.diff() != 0)
    yield CaptionedTable(steps[changed], "Who was included, and who was dropped.")


def _count(count: float, cohort: Cohort) -> str:
    return f"{count:,.0f}" if cohort.public else disclosure.count_in_words(count)


def _predictors(evaluation: Evaluation, inputs: pd.DataFrame) -> Iterator[Part]:
    yield Prose(
        "A model can fail in a new place because the patients differ, or because the records do. "
        "The share is of those who have a value, a level or a code; the rest of a number's rows "
        "have a missing value. The shift is the difference of means, in standard deviations of the "
        "training patients. A dash stands where a figure does not apply, or would single out a few "
        "patients."
    )
    training_rows = evaluation.model.population_.size
    table = disclosure.predictors(inputs, training_rows, evaluation.cohort.public)
    formats: dict[Hashable, str] = {
        "share": ".0%",
        "share in training": ".0%",
        "shift": "+z.1f",
        "mean": ".10g",
        "mean in training": ".10g",
    }
    caption = "The model's inputs, here and in training."
    yield CaptionedTable(table.rename_axis("Predictor"), caption, formats)


def _importance(evaluation: Evaluation, inputs: pd.DataFrame) -> Iterator[Part]:
    yield Prose(
        "Each bar is how far the risks move, on average, when each patient is given another "
        "patient's value of that input (permutation importance). It shows what the model relies "
        "on, and not what causes the outcome."
    )
    effects = 100 * disclosure.effects(inputs, evaluation.cohort.public).nlargest(_MOST_BARS)
    if effects.empty:
        yield Prose("Too few patients differ in any input to draw these bars.")
        return
    figure, axes = plots.panels(height=1 + 0.2 * len(effects))
    names = effects.index.str.replace("$", r"\$")  # or Matplotlib would read a formula
    sns.barplot(x=effects.to_numpy(), y=names, orient="y", ax=axes)
    axes.set(xlabel="Mean change in risk (percentage points)", ylabel="")
    alt = f"Horizontal bars, the longest for {', '.join(effects.index[:3])}."
    yield CaptionedFigure(figure, "The inputs that move the risks most.", alt)


def _model_privacy(model: Estimator, model_statement: str | None) -> Iterator[Part]:
    yield Prose(
        "This section is about the patients that the model was fitted to, and not those scored "
        "here."
    )
    yield _below_title(model_statement or statement.page(model.statement, model))


# The sections of a private report


def _private_opening(evaluation: PrivateEvaluation) -> Iterator[Part]:
    epsilon = statement.rounded_up(evaluation.statement.epsilon)
    yield Prose(
        f"**{evaluation.privacy}** for the patients scored in it, at epsilon {epsilon} and delta "
        f"{evaluation.statement.delta:.2g}, and so is `results.csv`."
    )


def _private_patients(evaluation: PrivateEvaluation) -> Iterator[Part]:
    yield Prose(_about(evaluation.model))
    noise = (
        "Every figure comes from counts with noise added, and its 95% interval covers that noise "
        "as well as the sampling of patients. A group too small to tell from the noise is left out."
    )
    yield Prose(" ".join([noise, *map(text, evaluation.remarks)]))
    yield Prose(
        "Nothing exact is shown, so this page does not say who was dropped, how the predictors "
        "differ from the training patients', or whether these are those patients. If they are, it "
        "flatters the model."
    )
    if evaluation.reading:
        yield _bullets(evaluation.reading.lines())


def _private_statement(evaluation: PrivateEvaluation) -> Iterator[Part]:
    page = statement.page(evaluation.statement, evaluation.model, "report", evaluation.unit)
    yield _below_title(page)
