# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Which model suits your question?
#
# Most cohorts are one table: a row for each patient, some columns of predictors, and either a
# time with a status or a yes-or-no label. Others are a question put to a folder of records. This
# chapter compares the book's models on either. Name your data and your outcome:
#
# ```bash
# ehrstudy run hospital -p data cohort.csv -p time days -p event died -p horizons 365,1825
# ehrstudy run hospital -p data FOLDER -p index discharge -p outcome admission -p horizons 30d
# ```
#
# Otherwise it takes women treated for breast cancer in Rotterdam {cite:p}`royston2013`, and asks
# who relapses or dies. The manual has the other options, for [tables](../docs/tables.md) and for
# [records](../docs/questions.md).

# %% tags=["parameters"]
data = None
groups = []
folds = 3
survival_steps = 1000
epsilon = 1.0
survival_epsilon = 3.0
delta = None
compare_private = []
resamples = 1000
seed = 0

# %%
from ehrprep.cohorts.scorable import scorable_folds
from ehrstudy.study import Study

study = Study.open("own_question", globals())
p = study.params

# %%
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ehrprep.cohorts.cohort import Table
from ehrprep.sources import breast
from ehrstudy import Boosting, Classifier, Cox, DeepSurvival, SplineHazard, Task, plots, tables
from ehrstudy.evaluation import compare
from ehrstudy.study import display
from ehrstudy.survival.config import DEFAULT

# %% [markdown]
# ## The cohort

# %% tags=["nbval-check-output"]
if not p.asks:
    cohort = breast.cohort("rotterdam")
elif isinstance(given := study.data(), Path):
    cohort = Table.of(given, p.question(), options=p.source_options())
    study.note(cohort.skipped)
else:
    cohort = Task(**p.given()).cohort(study.datasets([])[0])
cohort.require_events()
counts, timed = cohort.summary(), cohort.truth.duration is not None
study.say(
    f"The cohort is {display.text(cohort.population)}. It has "
    f"{study.count(counts['patients'], cohort)} patients and "
    f"{study.count(counts['events'], cohort)} events."
    + "".join(f" Risks are by {display.text(name)}." for name in list(cohort.horizons)[:1])
)
if isinstance(cohort, Table):
    reading = cohort.reading(cohort.learn_predictors())
    study.note(reading.notes())
    lines = [*reading.statements, *reading.remarks]
    study.say("\n".join(f"- {display.text(line)}" for line in lines))
study.table(cohort.dropped.set_index("step"), "Who was included.", data=cohort)

# %% [markdown]
# ## The comparison
#
# Every model is fitted to the same folds, with its default settings, and each patient is
# predicted by the fit that did not see her. Given times, the logistic regression learns the event
# by the main horizon, and allows for those who were lost before it. On your own data,
# a private model joins them only if you give its `epsilon` or `survival_epsilon`. Each of its fits
# counts against the privacy [budget](budget.ipynb).

# %%
models = [Classifier("spline"), Classifier("boosting"), Classifier("lr")]
survival = timed and not p.preset
if survival:
    deep = DeepSurvival(DEFAULT.but(steps=p.survival_steps))
    models = [deep, SplineHazard(), Cox(), Boosting(), Classifier("lr")]
elif len(cohort.classes) > 2:
    models = [Classifier("lr")]
private = p.compare_private if p.asks else ["lr", "dsa"]
if "lr" in private:
    models.append(Classifier("lr", p.epsilon, p.delta))
if "dsa" in private and survival:
    models.append(DeepSurvival(epsilon=p.survival_epsilon, delta=p.delta))
models = {(each.name, f"eps{each.epsilon:g}" if each.private else "none"): each for each in models}
parts = scorable_folds(cohort, p.folds)
plan = {key: (model, cohort, parts, [p.seed]) for key, model in models.items()}
found = compare(plan, p.resamples, p.seed, study.grid)
found = {key: replace(each, groups=p.groups * p.asks).to_share() for key, each in found.items()}

# %%
rows = study.report(pd.concat(each.table.assign(setting=key[1]) for key, each in found.items()))
ranking = "concordance" if timed else "auroc"
metrics = dict.fromkeys([ranking, "auroc", "scaled_brier", "expected_over_observed"])
headings = {metric: plots.spelled("metric", metric) for metric in metrics}
index = [name for name in ("group", "model", "setting") if rows[name].nunique() > 1]
ordered = rows.sort_values("group", key=lambda group: group.mask(group == "all", ""), kind="stable")
table = tables.pivot(ordered, index, headings=headings)
study.table(table, "Scores on held-out patients, with 95% intervals.", data=cohort)

# %%
overall = rows[(rows.group == "all") & rows.metric.isin([ranking, "scaled_brier"])]
figure, _ = plots.intervals(overall.dropna(subset="value"), "model", "setting", height=2.4)
alt = "A dot with an interval for each model, on discrimination and on the scaled Brier score."
study.figure(figure, "Higher is better in both panels.", alt=alt, data=cohort)

# %% [markdown]
# ## Is the difference real?
#
# Those intervals overlap more than the models' differences are uncertain, because all the models
# are scored on the same patients. So we resample the difference itself, against the usual
# regression. Where its interval holds zero, these data give no reason to leave that.

# %%
usual = found["cox" if survival else "lr", "none"]
leads = study.report(
    [
        each.row(f"{metric}_lead", each.score(metric) - usual.score(metric), setting=setting)
        for (_, setting), each in found.items()
        if each is not usual
        for metric in (ranking, "scaled_brier")
    ]
)
table = tables.pivot(leads, [name for name in index if name != "group"])
caption = f"Leads over {plots.spelled('model', usual.model.name)}, with paired 95% intervals."
study.table(table, caption, data=cohort)

# %% [markdown]
# To keep one, fit it to every patient with `ehrstudy fit DATA --model NAME`, and then
# [validate it](report.ipynb) on patients from another place or time.

# %%
study.close()
