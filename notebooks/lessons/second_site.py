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
# # Take a private model to a second site
#
# A hospital in Rotterdam wants to share a model of relapse in breast cancer. A German group will
# check it on their own patients, and publish the result. Each site must strictly limit what its
# results reveal about any one patient.
#
# So both sites use {term}`differential privacy`, which adds random noise to whatever leaves the
# site. The number {term}`epsilon` (ε) says how much a result can reveal about one patient. A
# smaller ε gives stronger privacy, and needs more noise.
#
# We play both sites, with two public cohorts {cite:p}`royston2013` that we treat as confidential.
# Noise that could be reproduced could also be subtracted, so it is new in every run, and your
# numbers will differ from those shown here.
#
# **Prerequisites.** You should be able to read Python that uses pandas. You do not need to know how
# the noise is added, which [another lesson](private_step.ipynb) explains.
#
# ## At the first site
#
# We start with a table that has one row for each patient, and an empty folder to work in.

# %%
import tempfile
from pathlib import Path

import pandas as pd

from ehrprep.sources import breast
from ehrstudy import Classifier, Cohort, evaluate, load
from ehrstudy.study.display import show_figure, show_table

folder, sites = Path(tempfile.mkdtemp()), breast.frames()
print(*sites["rotterdam"].columns, sep="\n")

# %% [markdown]
# The names of the columns are treated as public, and so is the question: who relapses or dies
# within five years, or 1,825 days? The table and the question together make a {term}`cohort`.

# %%
question = {"time": "days", "event": "relapse_or_death", "horizons": [1825]}
cohort = Cohort.from_table(sites["rotterdam"], **question)

# %% [markdown]
# Every private result reveals a little more about the same patients. So before any fit, the site
# agrees on a {term}`privacy budget`, the largest total ε that it will ever spend. A {term}`ledger`
# is the file that keeps the running total. We set a budget of 1.2, and spend ε = 1 on a logistic
# regression.

# %% tags=["nbval-ignore-output"]
from ehrstudy.privacy.budget import Budget, OverBudget

rotterdam = Budget(folder / "rotterdam.json", epsilon=1.2)
with rotterdam:
    model = Classifier("lr", epsilon=1).fit(cohort)
assert model.statement.guarantees and model.statement.epsilon <= 1

# %% [markdown]
# We did not tell the model the range, the mean or the categories of any column. It had to learn
# them from the patients, with noise added, and those steps are included in its ε. A {term}`schema`
# is a file of what you already know about the columns, and could have supplied some of these facts
# without spending any ε. Here is every step that read the patients. You need not follow each name.
# The one named {term}`DP-SGD` is the training itself. The steps before it check and scale the data,
# and the one after it corrects the level of the risks.

# %%
print(*dict.fromkeys(each.name.split(",")[0] for each in model.statement.charges), sep="\n")

# %% [markdown]
# ## The trap: one more try
#
# It is tempting to fit again, and keep the better model. But every fit spends privacy, whether or
# not you keep it. A second fit would exceed our budget, so the ledger refuses it before it reads
# any patient.

# %%
try:
    with rotterdam:
        Classifier("lr", epsilon=1).fit(cohort)
except OverBudget as refusal:
    print(str(refusal).splitlines()[0])
assert len(rotterdam.entries()) == 1

# %% [markdown]
# Two fits at ε = 1 would spend less than 2 in all. Adding the two values is safe but pessimistic,
# and the ledger's {term}`accountant` calculates the total more precisely. That total is still over
# the budget. So choose the {term}`predictors <predictor>` and the model beforehand, from what you
# know or from public data.
#
# ## What travels
#
# Only the model's folder leaves the site. Its file `privacy.md` is the {term}`privacy statement`,
# which a privacy officer can review.

# %%
model.save(folder / "model")
print(*sorted(path.name for path in (folder / "model").iterdir()))

# %% [markdown]
# ## At the second site
#
# The model's guarantee protects Rotterdam's patients. A score on the German patients is a fact
# about *them*, so it needs its own ε and its own ledger. The saved model remembers its question, so
# we do not repeat it.

# %% tags=["nbval-ignore-output"]
german = Budget(folder / "german.json", epsilon=1.2)
with german:
    report = evaluate(load(folder / "model"), sites["german"], epsilon=1)
assert german.spent().epsilon <= 1.001 and len(rotterdam.entries()) == 1

# %%
alt = "A calibration curve and a decision curve, drawn from counts with noise added."
caption = "Calibration and net benefit at five years, from the private evaluation."
show_figure(report.plot(), f"{caption} Data: German Breast Cancer Study Group.", alt)

# %% [markdown]
# The left panel shows {term}`calibration`. Each point is a group of patients with similar predicted
# risks, and would lie on the diagonal if those risks were right. The vertical bars are 95%
# intervals. They are wide because each group is small, and its counts have noise added.
#
# The right panel shows the {term}`net benefit` of treating the patients whose risk is above a
# threshold. The model is useful where its solid line is above both the dotted line (treat everyone)
# and zero (treat nobody).
#
# ## What did privacy cost?
#
# These cohorts are really public, so we can do what the two sites cannot. We score the private
# model without noise, which gives its *exact* scores, and also fit a model without privacy.
#
# The {term}`AUROC` says how well a model ranks the patients, from 0.5 for guessing to 1 for a
# perfect ranking. {term}`Expected over observed <expected over observed>` is the number of
# predicted events divided by the real number, and should be 1.

# %%
found = {
    "Private model, private scores": report,
    "Private model, exact scores": evaluate(model, sites["german"]),
    "No privacy": evaluate(Classifier().fit(cohort), sites["german"]),
}
METRICS = {"AUROC": "auroc", "Expected / observed": "expected_over_observed"}
table = pd.DataFrame(
    {name: [f"{each.score(key):.2f}" for each in found.values()] for name, key in METRICS.items()},
    index=list(found),
)
show_table(table, "Scores with 95% intervals. Data: German Breast Cancer Study Group.")
assert found["Private model, exact scores"].score("auroc").value > 0.55

# %% [markdown]
# Compare the last two rows to see what it costs to use the private model. A difference that is
# small beside the intervals may be chance, and can even favour the private model. Compare the first
# two rows to see the effect of the noise in the scores. The first row's
# {term}`confidence intervals <confidence interval>` include that noise, so they are wider. With
# fewer than 700 patients the noise matters, and it matters less as a cohort grows.
#
# ## From the command line
#
# The same steps take two commands, and the second writes a [report](../report.ipynb). [The
# manual](../../docs/privacy.md) gives the commands, and the limits of the guarantee.
#
# ## Try it
#
# - Run the notebook again. How much do the first two rows change?
# - Add `groups=["menopause"]` to the private evaluation, and read `report.table`. What happens to
#   the intervals?
# - Fit `DeepSurvival(epsilon=1)` instead, which can give a risk at any {term}`horizon`.
