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
# # Ask a new question of records
#
# In this lesson we ask a question of our own: who will develop heart failure? We use a
# {term}`cohort` from a study of non-alcoholic fatty liver disease (NAFLD) {cite:p}`allen2018`. Its
# records are installed with the package. For a folder of your own records, start with
# `records = ehrstudy.read("FOLDER")` and continue in the same way.
#
# **Prerequisites.** You should be able to read Python and a simple SQL query. You need no survival
# analysis.
#
# ## See what the records hold
#
# Records in any format are read into one table of events, which you can query in SQL. Each event
# has a *code* that says what was measured or diagnosed. We count the patients who have each code.
# The diagnoses here are ICD-9 codes without the decimal point, so 4273 is 427.3.

# %%
from ehrprep import sources
from ehrstudy import Cox, Task, evaluate
from ehrstudy.study.display import show_figure, show_table

records = sources.load("nafld")
held = records.query(
    "SELECT kind, code, count(DISTINCT patient) AS patients FROM events "
    "GROUP BY ALL ORDER BY patients DESC LIMIT 12"
)
show_table(held, "The commonest codes. Data: NAFLD cohort.")

# %% [markdown]
# ## Say who, when and what
#
# A question has three parts. The {term}`index` is the moment of the prediction, the *outcome* is
# the event to predict, and the {term}`horizon` is how far ahead to look.
#
# Our question is: on the day that a patient enters the cohort, what is her risk of heart failure
# within five years? The ICD-9 code for heart failure is 428. [The
# manual](../../docs/questions.md#the-question) lists the other ways to name an event.

# %%
task = Task(index="index_date", outcome="428", horizons=["5y"])
cohort = task.cohort(records)
show_table(cohort.dropped.set_index("step"), "Who was included. Data: NAFLD cohort.")

# %% [markdown]
# Each row is one rule for leaving patients out, with the numbers dropped and remaining. "Risk
# starts" at the index. Read this table before you fit anything, because a mistake in the question
# usually shows here first. Here the only patients who were dropped already had heart failure, so
# there is nothing to predict for them.
#
# ## Fit, and score on other patients
#
# We fit Cox regression, the standard model of the time to an event, to about four fifths of the
# patients. Its {term}`predictors <predictor>` come from what was recorded up to the index. We score
# it on the other fifth.

# %%
train, test = cohort.split()
model = Cox().fit(train)
found = evaluate(model, test, resamples=200)
for metric in ("concordance", "expected_over_observed"):
    print(f"{metric.replace('_', ' ').capitalize()}: {found.score(metric):.2f}")
assert found.score("concordance").low > 0.7

# %%
alt = "A calibration curve and a decision curve for five-year heart failure."
show_figure(found.plot(), "Calibration and net benefit at five years. Data: NAFLD cohort.", alt)

# %% [markdown]
# The {term}`concordance` says how well the model ranks the patients: 0.5 is guessing, and 1 is
# perfect. {term}`Expected over observed <expected over observed>` is the number of predicted events
# divided by the real number, so a value below 1, as here, means that the risks are too low. Each
# score has its 95% {term}`confidence interval` in brackets.
#
# The left panel shows {term}`calibration`. Each point is a group of patients with similar predicted
# risks, and its vertical bar is a 95% interval. A point above the diagonal had more heart failure
# than was predicted.
#
# The right panel shows the {term}`net benefit` of treating the patients whose risk is above a
# threshold. The model is useful at the thresholds where its solid line is above both the dotted
# line (treat everyone) and zero (treat nobody).
#
# ## The trap: predicting what is already known
#
# A diagnosis that is recorded soon after the index may already have been obvious to the doctor. A
# model deserves no credit for predicting it. The option `gap="1y"` leaves out the patients who have
# the outcome, die or leave follow-up in the first year. If the score then falls a long way, the
# model was detecting existing disease.

# %%
later = Task(index="index_date", outcome="428", horizons=["5y"], gap="1y").cohort(records)
later_train, later_test = later.split()
score = evaluate(Cox().fit(later_train), later_test, resamples=200).score("concordance")
print(f"Without the first year: {score:.2f}")
assert later.summary()["events"] < cohort.summary()["events"]

# %% [markdown]
# The concordance hardly changes, so this model does predict new disease.
#
# ## The trap: forgetting death
#
# A patient who dies can no longer develop heart failure, so death is a {term}`competing event`. It
# is a mistake to treat her death as {term}`censoring`, as if she had only moved away. That would
# give the risk in a world where nobody dies, which is too high. The library allows for death by
# default. We compare the risks with and without that allowance in the patients at highest risk, for
# whom it matters most.

# %%
real, deathless = (model.predict_risk(test, competing=each)["5y"] for each in (True, False))
top = real > real.quantile(0.95)
print(f"Mean risk of the 5% at highest risk: {real[top].mean():.1%}")
print(f"The same, ignoring death: {deathless[top].mean():.1%}")
assert (real <= deathless + 1e-6).all()

# %% [markdown]
# ## Try it
#
# - Ask about `stroke` or `atrial_fibrillation`. Are there enough events for a narrow interval?
# - Add `lookback="1y"` to the `Task`, so that the model sees only the year before the index. How
#   much did the older history add?
# - Replace `Cox` with `DeepSurvival` or `Boosting`.
#
# A single split is an unreliable way to choose a model. [The next chapter](../own_question.ipynb)
# compares all the models by {term}`cross-validation`, with one command.
