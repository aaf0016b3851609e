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
# A number alone is hard to act on. A clinician also asks when the event is likely, how sure the
# model is, and why. We fit `default` to Rotterdam's patients with breast cancer, and ask all three
# about patients of a German trial. The event is relapse or death.

# %%
import numpy as np
import pandas as pd

from ehrprep.sources import breast
from ehrstudy import DeepSurvival, plots
from ehrstudy.study.display import show_figure, show_table

rotterdam, german = breast.frames().values()
model = DeepSurvival().fit(rotterdam, time="days", event="relapse_or_death", horizons=1825)

# %% [markdown]
# We make up three patients. Nobody has counted the lymph nodes of the third.

# %%
usual = german.iloc[:, 3:].mode().iloc[0].to_dict() | german.median(numeric_only=True).to_dict()
patients = pd.DataFrame([usual] * 3, index=["one node", "twelve nodes", "nodes unknown"])
patients["nodes"] = [1, 12, np.nan]

# %% [markdown]
# ## When
#
# A survival curve is the chance of still being free of the event. The third patient's is the mean
# of the curves for the counts that she might have, which the model infers from her other values.

# %%
curves = model.survival_curves(patients)
figure, axes = plots.panels()
(100 * curves.T).rename(lambda days: days / 365.25).plot(ax=axes, style=["-", "--", ":"])
axes.set(xlabel="Years", ylabel="Free of relapse and death (%)", xlim=(0, 10), ylim=(0, 100))
show_figure(figure, "Three survival curves.", "Three falling curves, lowest for twelve nodes.")

# %% [markdown]
# ## How sure
#
# The weights were learned from a limited number of patients. The interval spans the five-year risks
# that other plausible weights give. It is about the risk among patients like this one, and does not
# say what will happen to her.

# %%
show_table(model.risk_interval(patients), "Five-year risks, with 95% intervals.", {}, 2)

# %% [markdown]
# ## Why
#
# Start from a typical patient, and give her this patient's values one at a time. What each step
# adds is that input's contribution, so the contributions add up to the risk.

# %%
parts = model.contributions(patients)
assert np.allclose(parts.sum(axis=1), model.predict(patients), atol=1e-6)
show_table(100 * parts.T, "Contributions to the five-year risk, in percentage points.", {}, 1)

# %% [markdown]
# Over many patients, the contributions draw each input's effect. Nobody told the model what shape
# to expect. They describe the model, and are not the effects of a treatment: therapy was given to
# the patients who seemed to need it.

# %%
ranges = {"age": (25, 85), "nodes": (1, 25), "progesterone_receptor": (0, 1000)}
figure, panels = plots.panels(3, height=2.4, sharey=True)
for axes, (name, ends) in zip(panels, ranges.items(), strict=True):
    varied = pd.DataFrame([usual] * 50).assign(**{name: np.linspace(*ends)})
    axes.plot(varied[name], 100 * model.contributions(varied)[name])
    axes.set(xlabel=name.replace("_", " ").capitalize())
panels[0].set(ylabel="Contribution (points)")
show_figure(figure, "Each input's contribution.", "Contributions against three inputs' values.")

# %% [markdown]
# ## Do the intervals cover the truth?
#
# Only simulated patients have a known risk. Here the log hazard has a straight effect, a curved one
# and an interaction, and three inputs do nothing.


# %%
def simulate(size, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(size, 6))).add_prefix("x")
    hazard = 0.3 * np.exp(0.6 * x.x0 + 0.5 * np.tanh(x.x1) ** 2 + 0.3 * x.x0 * (x.x2 > 0))
    failure, loss = rng.exponential(1 / hazard), rng.uniform(0, 4, size)
    return x.assign(time=np.minimum(failure, loss), event=failure < loss), -np.expm1(-hazard)


# %% [markdown]
# For each size of cohort we fit eight models to fresh patients, and count how often an interval
# holds the true risk of a new patient.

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
# The intervals narrow as the cohort grows, and keep about their promised coverage. That is an
# average over patients and cohorts.
# It is lower for an unusual patient whose risk the model smooths, and it
# says nothing of a hospital whose patients differ from those in training.
