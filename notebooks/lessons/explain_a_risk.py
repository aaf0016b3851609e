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
# # Explain one patient's risk
#
# A risk alone is hard to act on. A clinician also asks when the event is likely, how sure the model
# is, and why the risk is high or low. This lesson answers all three questions.
#
# **Prerequisites.** You should be able to read Python that uses pandas. It helps to have [fitted a
# first model](../../docs/start.md).
#
# We fit the default survival model to patients with breast cancer in Rotterdam. The event is
# relapse or death, and the {term}`horizon` is five years, or 1,825 days. The model's risks come
# from [a spline regression](../../docs/survival.md), which can learn a curved effect for each
# {term}`predictor`.

# %%
import numpy as np
import pandas as pd

from ehrprep.sources import breast
from ehrstudy import DeepSurvival, plots
from ehrstudy.study.display import show_figure, show_table

rotterdam, german = breast.frames().values()
model = DeepSurvival().fit(rotterdam, time="days", event="relapse_or_death", horizons=1825)

# %% [markdown]
# We make up three patients, with values that are typical of the patients in a German breast cancer
# trial. They differ only in the number of lymph nodes with cancer. For the third patient, that
# number is a {term}`missing value`.

# %%
usual = german.iloc[:, 3:].mode().iloc[0].to_dict() | german.median(numeric_only=True).to_dict()
patients = pd.DataFrame([usual] * 3, index=["one node", "twelve nodes", "nodes unknown"])
patients["nodes"] = [1, 12, np.nan]
predictors = patients[list(model.feature_names_in_)].astype(str).replace("nan", "missing")
show_table(predictors.T, "The predictors of the three made-up patients.")

# %% [markdown]
# ## When is the event likely?
#
# A survival curve shows the chance of still being free of the event at each time.

# %%
curves = model.survival_curves(patients)
figure, axes = plots.panels()
(100 * curves.T).rename(lambda days: days / 365.25).plot(ax=axes, style=["-", "--", ":"])
axes.set(xlabel="Years", ylabel="Free of relapse and death (%)", xlim=(0, 10), ylim=(0, 100))
caption = "The predicted survival curves of the three made-up patients."
show_figure(figure, caption, "Three falling curves, lowest for twelve nodes.")

# %% [markdown]
# Each line is one patient, and a line that falls faster means an earlier event. The patient with
# twelve nodes has the worst outlook. The third patient's curve lies between the other two. The
# model infers from her other values how many nodes she might have, and averages the curves for
# those numbers.
#
# ## How sure is the model?
#
# The model's weights, or coefficients, were learned from a limited number of patients, so other
# weights are plausible too. The distribution of plausible weights is called the {term}`posterior`.
# Each interval below holds 95% of the five-year risks that those weights give. It shows our
# uncertainty about the risk among patients like this one, and does not say what will happen to her.
# The third interval is for the average risk over her possible numbers of nodes. It does not show
# how much counting them could change her risk.

# %%
show_table(model.risk_interval(patients), "Five-year risks, with 95% intervals.", {}, 2)

# %% [markdown]
# ## Why is the risk high or low?
#
# The model starts from a typical Rotterdam patient, and changes her predictors one at a time to
# those of our patient. A predictor's *contribution* is [its share of the change in
# risk](../../docs/survival.md#intervals-and-contributions). A negative contribution lowers the
# risk. In each column of the table, the typical patient's risk (the row `typical`) and the
# contributions add up to our patient's risk.

# %%
parts = model.contributions(patients)
assert np.allclose(parts.sum(axis=1), model.predict(patients), atol=1e-6)
show_table(100 * parts.T, "Contributions to the five-year risk, in percentage points.", {}, 1)

# %% [markdown]
# The row `nodes` explains nearly all of the difference between the three patients. Effects do not
# add up on the scale of risk, so the same value, such as the grade, can contribute a little
# differently for each patient.
#
# To see the shape of a predictor's effect, we vary that predictor while the others stay fixed, and
# plot its contribution.

# %%
ranges = {"age": (25, 85), "nodes": (1, 25), "progesterone_receptor": (0, 1000)}
figure, panels = plots.panels(3, height=2.4, sharey=True)
for axes, (name, ends) in zip(panels, ranges.items(), strict=True):
    varied = pd.DataFrame([usual] * 50).assign(**{name: np.linspace(*ends)})
    axes.plot(varied[name], 100 * model.contributions(varied)[name])
    axes.set(xlabel=name.replace("_", " ").capitalize())
panels[0].set(ylabel="Contribution (points)")
caption = "How three predictors change the five-year risk, in percentage points."
show_figure(figure, caption, "Three curves. That of nodes rises steeply, and then flattens.")

# %% [markdown]
# Each panel shows how many percentage points one predictor adds to the five-year risk, compared
# with the typical patient's value of that predictor. The risk rises steeply with the first few
# nodes, and then much more slowly. The effect of age is smaller, and the risk is lowest in middle
# age. The progesterone receptor level matters least. Nobody told the model to expect these shapes.
#
# Contributions describe the model, and are not the effects of a treatment. For example, hormone
# therapy was given to the patients who seemed to need it, so its contribution also reflects who was
# chosen.
#
# ## Do the intervals cover the truth?
#
# We know the true risk only for simulated patients. We simulate them from a {term}`hazard`, the
# rate of the event among those who have not yet had it. The log of our hazard has one linear
# effect, one curved effect and one interaction. Three more predictors have no effect.


# %%
def simulate(size, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(size, 6))).add_prefix("x")
    hazard = 0.3 * np.exp(0.6 * x.x0 + 0.5 * np.tanh(x.x1) ** 2 + 0.3 * x.x0 * (x.x2 > 0))
    failure, loss = rng.exponential(1 / hazard), rng.uniform(0, 4, size)
    return x.assign(time=np.minimum(failure, loss), event=failure < loss), -np.expm1(-hazard)


# %% [markdown]
# For each of three sizes of {term}`cohort`, we fit eight models, each to newly simulated patients.
# We then count how often a model's interval contains the true risk of a patient whom it has not
# seen.

# %%
new, truth = simulate(250, 0)
rows = []
for size, seed in np.ndindex(3, 8):
    table, _ = simulate(size := 300 * 4**size, size + seed)
    found = DeepSurvival().fit(table, time="time", event="event", horizons=1).risk_interval(new)
    covered = (found.low <= truth) & (truth <= found.high)
    rows.append([size, covered.mean(), (found.high - found.low).mean()])

# %%
coverage = pd.DataFrame(rows, columns=["Patients", "Covered", "Width"]).groupby("Patients").mean()
assert coverage.Covered.between(0.9, 0.995).all()
caption = "The share of true risks inside 95% intervals. Data: simulated patients."
show_table(coverage, caption, {}, 2)

# %% [markdown]
# *Covered* is the share of intervals that contain the true risk, and it stays close to the promised
# 0.95. *Width* is the mean width of an interval, which shrinks as the cohort grows.
#
# That coverage is an average over patients and cohorts. It is lower for an unusual patient, whose
# risk the model pulls toward the risks of more usual patients. It also says nothing about a
# hospital whose patients differ from those in the training data.
