"""The sections that say what a report is about: the model, the patients and their privacy."""

import re
from collections.abc import Iterator

import pandas as pd

from ehrstudy import plots
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.privacy import statement, steps
from ehrstudy.privacy.statement import text
from ehrstudy.report import disclosure, table_one, wording
from ehrstudy.report.findings import Findings
from ehrstudy.report.parts import CaptionedTable, Part, Prose


def opening(findings: Findings) -> Iterator[Part]:
    """Whether the report may be shared, and what it is of."""
    evaluation = findings.evaluation
    privacy = f"**{evaluation.privacy}** for the patients scored in it"
    if isinstance(evaluation, PrivateEvaluation):
        epsilon = statement.rounded_up(evaluation.statement.epsilon)
        privacy += (
            f", at epsilon {epsilon} and delta `{evaluation.statement.delta:.2g}`, and so are "
            "the files beside it."
        )
    elif evaluation.cohort.public:
        privacy += ". Their data are public."
    elif not findings.smallest:
        privacy += (
            ". **Its counts are exact, so it may identify patients: do not share it** or the files "
            "beside it. Only their owner can read them."
        )
    else:
        privacy += (
            ", and nor are the files beside it. It names no patient, rounds counts, and withholds "
            f"what rests on fewer than {findings.smallest}."
        )
        if findings.smallest < disclosure.SMALLEST:
            privacy += f" That is weaker than the usual rule of {disclosure.SMALLEST}."
    yield Prose(privacy)
    kind = "Internal validation, by cross-validation," if findings.is_internal else "Validation"
    name = plots.spelled("model", evaluation.model.name)
    yield Prose(
        f"{kind} of a model ({name}) that predicts **{text(wording.outcome(evaluation))}**. "
        "ehrstudy is a research tool, and not a medical device. Do not base a patient's care on "
        "this report alone."
    )


def patients(findings: Findings, seen: bool | None) -> Iterator[Part]:
    """The model, how the data were read, and who was scored."""
    evaluation, model = findings.evaluation, findings.evaluation.model
    guarantee = "It has no privacy guarantee for the patients that it was fitted to."
    if model.statement and model.statement.guarantees:
        epsilon = statement.rounded_up(model.statement.epsilon)
        guarantee = f"It is differentially private for its own patients, at epsilon {epsilon}."
    yield Prose(f"**{plots.spelled('model', model.name)}.** {text(model.about())} {guarantee}")
    if isinstance(evaluation, PrivateEvaluation):
        yield from _private_patients(evaluation)
    else:
        yield from _exact_patients(findings, evaluation, seen)


def _exact_patients(
    findings: Findings, evaluation: Evaluation, seen: bool | None
) -> Iterator[Part]:
    if evaluation.refits:
        yield Prose(
            f"The patients were dealt into {evaluation.refits} folds, stratified by outcome. Each "
            "patient's risk comes from a model that was fitted afresh, with all its choices, to "
            "the other folds. The scores estimate how the saved model would do on more patients "
            "from the same source. They say nothing of another site."
        )
    elif seen:
        yield Prose(
            "**These are patients that the model was fitted to**, all or many of them. The figures "
            "below flatter it, and are no validation."
        )
    elif seen is None:
        yield Prose(
            "This model keeps too little of its training patients to tell whether these are "
            "the same. If they are, the figures below flatter it."
        )
    if evaluation.cohort.weights is not None:
        yield Prose(
            "Scores, curves, shares and means use the sampling weights, so they describe the "
            "population that was sampled. Counts of patients and events are not weighted."
        )

    lines = list(map(wording.without_counts, evaluation.remarks))
    if evaluation.reading:
        lines = evaluation.reading.lines(findings.count) + lines
    if lines:
        yield wording.bullets(map(text, lines))

    rows = findings.own[findings.own.metric.isin(["dropped", "remaining"])]
    steps = rows.assign(Step=rows.setting.str.removeprefix("step="))
    table = steps.groupby(["Step", "metric"]).value.first().unstack().reindex(steps.Step.unique())
    table = table.rename_axis(columns=None).astype("Int64")
    yield CaptionedTable(table, "Who was included, and who was dropped.")


def _private_patients(evaluation: PrivateEvaluation) -> Iterator[Part]:
    noise = (
        "Every figure comes from counts with noise added, and its 95% interval covers that noise "
        "as well as the sampling of patients. A group too small to tell from the noise is left out."
    )
    yield Prose(" ".join([noise, *map(text, evaluation.remarks)]))
    yield Prose(
        "Nothing exact is shown, so this page does not say who was dropped, or whether these are "
        "the patients that the model was fitted to. If they are, it flatters the model."
    )
    if evaluation.reading:
        yield wording.bullets(map(text, evaluation.reading.lines()))


def predictors(findings: Findings) -> Iterator[Part]:
    """Table 1."""
    evaluation, table = findings.evaluation, table_one.table(findings.own)
    caption = "Table 1. Mean (standard deviation) of each number, and share of each level or code."
    if isinstance(evaluation, PrivateEvaluation):
        prose = (
            "A private report spends nothing on describing the patients that it scores. The table "
            "is of the training patients alone, from what the model keeps. Compare it with what "
            "you know of yours."
        )
    else:
        by = " by the horizon, and the others include those censored" if evaluation.horizons else ""
        prose = f"Patients are divided by whether they had the event{by}."
    if "Shift" in table:
        prose = (
            "A model can fail in a new place because the patients differ, or because the records "
            f"do. {prose} The shift is the standardised difference from training. It is marked as "
            "large from a quarter of a standard deviation, if chance does not explain it."
        )
    if evaluation.model.statement:
        prose += (
            " The model is private, so its training figures have noise added, and its shares are "
            "lower bounds."
        )
    yield Prose(f"{prose} A dash stands for a figure that is unknown or would single out a few.")
    yield CaptionedTable(table, caption)


def model_privacy(evaluation: Evaluation, model_statement: str | None) -> Iterator[Part]:
    """The text of a saved model's privacy.md, or else its statement written afresh."""
    model = evaluation.model
    yield Prose("This section is about the saved model, and the patients that it was fitted to.")
    yield _below_title(model_statement or steps.page(model))


def report_privacy(evaluation: PrivateEvaluation) -> Iterator[Part]:
    """The guarantee of a private report."""
    page = statement.page(evaluation.statement, evaluation.model, "report", evaluation.unit)
    yield _below_title(page)


def _below_title(page: str) -> Prose:
    """A privacy statement without its title, and with its headings one level lower."""
    return Prose(re.sub("(?m)^#", "##", page.partition("\n")[2]))


def checklist(findings: Findings) -> Iterator[Part]:
    """The items of TRIPOD+AI (Collins et al., 2024): what is here, and what authors must add."""
    is_private, nothing = isinstance(findings.evaluation, PrivateEvaluation), "Nothing"
    described = "Counts with noise added" if is_private else "Who was dropped; Table 1 by outcome"
    shifts = "The training patients alone" if is_private else "Table 1, beside training"
    method = "Measures, intervals and the handling of censoring"
    if findings.is_internal:
        method, shifts = f"Cross-validation. {method}", "Does not apply"
    by_group = "Scores in each group" if findings.groups else nothing
    thresholds = "and your thresholds" if findings.evaluation.thresholds else "as a probability"
    items = {
        "1–4 Title, abstract, background, objectives": (nothing, "All of it"),
        "5–6 Data and participants": (nothing, "Source, dates, setting, eligibility, treatments"),
        "7 Data preparation": ("How the data were read", "Any cleaning done beforehand"),
        "8 Outcome": ("Its name and horizon", "How it was assessed, and any blinding"),
        "9 Predictors": ("Their names", "How they were chosen, and how and when measured"),
        "10 Sample size": ("Whether there were enough events", "How the size was decided"),
        "11 Missing data": (
            nothing if is_private else "The share missing of each predictor",
            "Why values are missing, and how the model treats them",
        ),
        "12 Analytical methods": (method, "Why this model, and how it was built"),
        "13 Class imbalance": (nothing, "Any resampling of the data beforehand"),
        "14 Fairness": (by_group, "Which groups matter, and why"),
        "15 Model output": (f"The risk {thresholds}", "The reason for any threshold"),
        "16 Training against evaluation": (shifts, "Differences in setting and definitions"),
        "17–19 Ethics, open science, patient involvement": (nothing, "All of it"),
        "20 Participants": (described, "Follow-up time, and characteristics beyond the predictors"),
        "21 Numbers analysed": (
            "Patients and events behind each score",
            "Those of any other analysis",
        ),
        "22 Model specification": (
            "Its hazard or odds ratios",
            "The model itself, as from ehrstudy export",
        ),
        "23 Performance": (
            "Discrimination, calibration and net benefit, with intervals",
            "Variation between sites, if there are several",
        ),
        "24 Model updating": (nothing, "Any recalibration, and its validation"),
        "25–27 Interpretation, limitations, usability": (
            "The computed answer",
            "Your own judgement",
        ),
    }
    table = pd.DataFrame.from_dict(
        items, "index", columns=["This report gives", "Authors must add"]
    )
    yield CaptionedTable(table.rename_axis("Item"), "The TRIPOD+AI checklist, by item number.")
