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
# check it on their own patients, and publish the result. Neither may give a patient away. We play
# both sides, on two public cohorts {cite:p}`royston2013` that we treat as confidential. So the
# noise is secret, and your numbers will differ from those here.
#
# ## At the first site
#
# We start from a plain table, and an empty folder to work in.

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
# Those names are public, and so is the question: who relapses or dies within five years?

# %%
question = {"time": "days", "event": "relapse_or_death", "horizons": [1825]}
cohort = Cohort.from_table(sites["rotterdam"], **question)

# %% [markdown]
# Before any fit, agree how much these patients may ever give up. A *ledger* is the file that
# remembers what they have given. We allow ε = 1.2 in all, and spend 1 on a logistic regression.

# %% tags=["nbval-ignore-output"]
from ehrstudy.privacy.budget import Budget, OverBudget

rotterdam = Budget(folder / "rotterdam.json", epsilon=1.2)
with rotterdam:
    model = Classifier("lr", epsilon=1).fit(cohort)
assert model.statement.guarantees and model.statement.epsilon <= 1

# %% [markdown]
# We gave it no ranges, means or lists of levels. It had to learn them from the patients, and each
# such look is inside that ε. A [schema](../../docs/tables.md) would give some of them free.

# %%
print(*dict.fromkeys(each.name.split(",")[0] for each in model.statement.charges), sep="\n")

# %% [markdown]
# ## The trap: one more try
#
# It is tempting to fit again, and keep the better model. But every fit spends, whether you keep it
# or not, and the ledger refuses this one before it reads a patient.

# %%
try:
    with rotterdam:
        Classifier("lr", epsilon=1).fit(cohort)
except OverBudget as refusal:
    print(str(refusal).splitlines()[0])
assert len(rotterdam.entries()) == 1

# %% [markdown]
# So settle the variables and the model beforehand, from what you know or on public data.
#
# ## What travels
#
# Only the model's folder leaves the site. Its `privacy.md` is the statement for a privacy officer.

# %%
model.save(folder / "model")
print(*sorted(path.name for path in (folder / "model").iterdir()))

# %% [markdown]
# ## At the second site
#
# The model's guarantee is for Rotterdam's patients. A score on the German patients is a fact about
# *them*, so it needs an ε and a ledger of its own. The model brings its question with it.

# %% tags=["nbval-ignore-output"]
german = Budget(folder / "german.json", epsilon=1.2)
with german:
    report = evaluate(load(folder / "model"), sites["german"], epsilon=1)
assert german.spent().epsilon <= 1.001 and len(rotterdam.entries()) == 1

# %%
alt = "A calibration curve and a decision curve, drawn from noised counts."
show_figure(report.plot(), "The private validation. Data: German Breast Cancer Study Group.", alt)

# %% [markdown]
# ## What did privacy cost?
#
# As these cohorts are really public, we can do what the two sites cannot: score the private model
# exactly, and fit one without privacy.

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
# The last two rows differ by the noise in the model. The first two differ by the noise in the
# scores, which the first row's intervals include. With under 700 patients that noise is large; it
# shrinks as a cohort grows.
#
# ## From the command line
#
# The same steps are two commands, and the second writes a [report](../report.ipynb).
# [The manual](../../docs/privacy.md) has them, and the limits of the guarantee.
#
# ## Try it
#
# - Run the notebook again. How far do the first two rows move?
# - Add `groups=["menopause"]` to the private evaluation, and read `report.table`. What happens to
#   the intervals?
# - Fit `DeepSurvival(epsilon=1)` instead, for a risk at any horizon.
