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
# Neither paper asks who will develop heart failure. We will, of the NAFLD cohort
# {cite:p}`allen2018`, which is installed with the package. For a folder of your own, start with
# `records = ehrstudy.read("FOLDER")` and go on in the same way.
#
# ## See what the records hold
#
# Any source becomes a table of events, which answers SQL.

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
# A question has an *index*, the moment of the prediction; an *outcome*; and a *horizon*. Ours is:
# on the day that she enters the cohort, what is a patient's risk of heart failure within five
# years? Heart failure is ICD-9 428. [The manual](../../docs/questions.md#the-question) has the
# other ways to name an event.

# %%
task = Task(index="index_date", outcome="428", horizons=["5y"])
cohort = task.cohort(records)
show_table(cohort.dropped.set_index("step"), "Who was included. Data: NAFLD cohort.")

# %% [markdown]
# Read this table before you fit anything: a wrong question usually shows here first. Those who
# already had heart failure are out, since there is nothing to predict for them.
#
# ## Fit, and score on other patients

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
# Concordance says how well the patients are ranked. Expected over observed, and the left panel, say
# whether the risks can be believed as they stand.
#
# ## The trap: predicting what is already known
#
# A diagnosis that is coded soon after the index may have been plain to the doctor on the day. A
# model earns no credit for those. A `gap` leaves them out; if the score falls far, the model was
# detecting and not predicting.

# %%
later = Task(index="index_date", outcome="428", horizons=["5y"], gap="1y").cohort(records)
later_train, later_test = later.split()
score = evaluate(Cox().fit(later_train), later_test, resamples=200).score("concordance")
print(f"Without the first year: {score:.2f}")
assert later.summary()["events"] < cohort.summary()["events"]

# %% [markdown]
# ## The trap: forgetting death
#
# A patient who dies cannot go on to heart failure. Treat her as merely lost to follow-up, and you
# get the risk in a world where nobody dies. The default counts death as a *competing event*, which
# matters most for those at highest risk.

# %%
real, deathless = (model.predict_risk(test, competing=each)["5y"] for each in (True, False))
top = real > real.quantile(0.95)
print(f"The top twentieth: {real[top].mean():.1%}, or {deathless[top].mean():.1%} ignoring death.")
assert (real <= deathless + 1e-6).all()

# %% [markdown]
# ## Try it
#
# - Ask about `stroke` or `atrial_fibrillation`. Are there events enough for a narrow interval?
# - Add `lookback="1y"`. How much does older history add?
# - Swap `Cox` for `DeepSurvival` or `Boosting`.
#
# One split is a noisy way to choose a model. [The next chapter](../own_question.ipynb) compares
# them all by cross-validation, from one command.
