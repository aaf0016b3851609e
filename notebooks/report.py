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
# # Validation report
#
# A model is worth what it does for patients whom it has not seen. This chapter is the page that
#
# ```bash
# ehrstudy evaluate MODEL DATA --out DIR --groups COLUMN
# ```
#
# writes, with what TRIPOD+AI asks of a validation {cite:p}`collins2024`. Without a saved model it
# takes a classic pair of cohorts {cite:p}`royston2013`: it fits Cox's model to women treated for
# breast cancer in Rotterdam, and tests it on those of a German trial.

# %% tags=["parameters"]
data = None
saved_model = None
groups = []
thresholds = []
resamples = 1000
seed = 0

# %%
from ehrstudy.study import Study

study = Study.open("report", globals())
p = study.params

# %%
from pathlib import Path

from ehrprep.sources import breast
from ehrstudy import Cox, evaluate, load
from ehrstudy.report.parts import Prose
from ehrstudy.report.validation import make_report
from ehrstudy.study.display import show_parts

if p.saved_model:
    model = load(p.saved_model)
    model_statement = Path(p.saved_model, "privacy.md").read_text("utf-8")
    cohort = model.cohort(study.data(), p.question(model.question_), options=p.source_options())
    by, horizons, at = p.groups, p.horizons or None, p.thresholds
else:
    model, model_statement = Cox().fit(breast.cohort("rotterdam")), None
    cohort = breast.cohort("german")
    by, horizons, at = ["menopause"], None, p.thresholds or [0.4]
evaluation = evaluate(model, cohort, by, horizons, p.resamples, p.seed, thresholds=at).to_share()
report = make_report(evaluation, model_statement)

study.note(evaluation.reading.lines() if evaluation.reading else ())
study.note(f"Note: {note}" for note in [*getattr(cohort, "skipped", ()), *evaluation.remarks])
rows = study.report(evaluation.table)

# %% tags=["nbval-check-output"]
show_parts(report.opening)

# %% [markdown]
# ## The answer

# %%
show_parts(report.sections["The answer"])

# %% [markdown]
# ## The model and the patients

# %% tags=["nbval-check-output"]
show_parts(report.sections["The model and the patients"])

# %% [markdown]
# ## Predictors

# %%
show_parts(report.sections["Predictors"])

# %% [markdown]
# ## Discrimination

# %%
show_parts(report.sections["Discrimination"])

# %% [markdown]
# ## Accuracy and calibration

# %%
show_parts(report.sections["Accuracy and calibration"])

# %% [markdown]
# ## Decisions

# %%
show_parts(report.sections["Decisions"])

# %% [markdown]
# ## Groups

# %%
of_groups = report.sections.get("Groups", [Prose("No groups were named.")])
show_parts(of_groups[:-1])

# %%
show_parts(of_groups[-1:])

# %% [markdown]
# ## The model's effects

# %%
show_parts(report.sections["The model's effects"])

# %% [markdown]
# ## What drives the risks

# %%
show_parts(report.sections["What drives the risks"])

# %% [markdown]
# ## The model's privacy

# %% tags=["nbval-check-output"]
show_parts(report.sections["The model's privacy"])

# %% [markdown]
# ## Reporting checklist

# %%
show_parts(report.sections["Reporting checklist"])
study.close()
