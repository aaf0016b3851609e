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
# # Who is in the records, and what is missing?
#
# A health record is written for care, not for research. It starts when the patient happens to walk
# in, and holds only the tests that someone had a reason to order. This chapter turns such records
# into the inputs of the two papers: monthly rows aligned by failure {cite:p}`ranganath2016`, and
# hourly windows from intensive care {cite:p}`suriyakumar2020`. One rule holds throughout:
# **a patient's features depend on that patient alone, and only on the past.**

# %% tags=["parameters"]
data = None
described_datasets = ["nafld", "nhanes", "physionet2012"]
outcome = None
nhanes_ages = [30, 74]
simulated_patients = 10000
simulated_stays = 2000
seed = 0

# %%
from ehrstudy.study import Study

study = Study.open("preprocessing", globals())
p = study.params

# %%
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import seaborn as sns

from ehrprep import presets, splits
from ehrprep.cohorts.visits import CLASSES
from ehrprep.errors import Unsupported
from ehrprep.months import monthly_rows
from ehrstudy import plots, tables
from ehrstudy.study import display

# %% [markdown]
# ## The records
#
# Every source becomes the same [two tables](../docs/data-model.md): patients, and events with a
# time, a kind, a code and perhaps a value. The real built-in sources are a cohort from Olmsted
# County with and without fatty liver disease (NAFLD) {cite:p}`allen2018`, a national survey linked
# to death certificates (NHANES) {cite:p}`nhanes,kwon2021`, and the ICU stays of the PhysioNet 2012
# challenge {cite:p}`silva2012`.

# %% tags=["nbval-check-output"]
datasets = study.datasets(p.described_datasets)
label = {records.name: plots.DATASETS[records.name] for records in datasets}
sizes = {}
for records in datasets:
    kinds = records.query("SELECT kind, count(*) AS n FROM events GROUP BY kind ORDER BY kind")
    sizes[label[records.name]] = {"patients": len(records.patients), **dict(kinds.values)}
sizes = pd.DataFrame(sizes).T.fillna(0).astype(int)
study.table(sizes, "Patients, and events of each kind.", data=datasets)

# %% [markdown]
# A file is taken for open data only when its content has the counts known for that source. Any
# other copy is treated like a hospital's records: no patient is plotted, and no noise is seeded.

# %% tags=["nbval-check-output"]
counted = {(label[r.name], what): pair for r in datasets for what, pair in r.counts.items()}
if counted:
    counted = pd.DataFrame(counted, index=["found", "expected"]).T
    study.table(counted, "What the files hold, against the source's known counts.", data=datasets)
for records in datasets:
    if records.notes:
        study.say(f"**{label[records.name]}.** {display.text(' '.join(records.notes))}")

# %% [markdown]
# Values are converted to one unit and checked against a plausible range, both taken from a
# catalogue of clinical knowledge. Whatever fails is counted.

# %% tags=["nbval-check-output"]
discarded = {label[r.name]: r.discarded for r in datasets if r.discarded is not None}
if any(len(table) for table in discarded.values()):
    reasons = pd.concat(discarded, names=["data", None]).groupby(["data", "reason"]).events.sum()
    study.table(reasons.to_frame(), "Events that were left out, and why.", data=datasets)

# %% [markdown]
# ## Cohorts
#
# The survival cohort holds adults who are free of the outcome when their risk starts. That is the
# index date if the source has one. Otherwise it is the end of the fifth observed month: the paper
# requires five, and counting risk from the first would credit patients with time that they had to
# survive to be included. Follow-up ends by [one rule](../docs/data-model.md#follow-up) for the
# living and the dead. The classifiers' tasks each have a cohort of their own.

# %%
builders = {"survival": lambda records: monthly_rows(records, p.outcome)}
builders |= {task: lambda records, task=task: presets.windows(records, task) for task in CLASSES}
cohorts, refusals = {}, {}
for records in datasets:
    for task, build in builders.items():
        try:
            cohorts[records.name, task] = build(records)
        except Unsupported as reason:
            refusals[label[records.name], plots.spelled("task", task)] = str(reason)

# %% [markdown]
# Not every source can serve every task.

# %% tags=["nbval-check-output"]
if refusals:
    why = pd.Series(refusals, name="why not").to_frame()
    study.table(why, "Tasks that the records cannot support.", data=datasets)
if not cohorts:
    raise Unsupported("These records support neither a survival cohort nor a prediction task.")

# %% [markdown]
# Each cohort keeps an account of who was dropped. Filters that dropped nobody are not shown.

# %% tags=["nbval-check-output"]
steps = {
    key: cohort.dropped.query("dropped > 0 or index == 0").set_index("step")
    for key, cohort in cohorts.items()
}
steps = tables.named(pd.concat(steps, names=["dataset", "task"]))
study.table(steps, "Patients dropped by each filter, in order.", data=datasets)

# %% [markdown]
# What limits a model is seldom the number of patients, but the number who have the event: the
# outcome, death, a long stay, or the onset of the intervention.

# %% tags=["nbval-check-output"]
monthly = {name: cohort for (name, task), cohort in cohorts.items() if task == "survival"}
rows = []
for (name, task), cohort in cohorts.items():
    positive = cohort.event if task == "survival" else cohort.label == int(task != "intervention")
    counts = {"patients": len(cohort.patients), "events": len(set(cohort.patient[positive]))}
    rows.append({"dataset": name, "task": task, **counts, "value": len(positive)})
study.report(rows, metric="rows")
shown = tables.named(pd.DataFrame(rows).set_index(["dataset", "task"]))
shown = shown.rename(columns={"value": "rows"})
study.table(shown, "Patients, those with the event, and monthly rows or windows.", data=datasets)

# %% [markdown]
# ## Alignment by failure
#
# Classical survival analysis lines patients up at a start, such as entry to a trial. A record has
# no such start, so the survival paper lines patients up at the end. Each observed month $m$ before
# the failure time $T$ or the censoring time $C$ becomes a row, with
#
# $$
# t_m = \min(T, C) - m > 0, \qquad e_m = \mathbb{1}[T \le C].
# $$
#
# The paper's Figure 1 shows single patients, so private records give way to simulated ones.

# %%
public = [months for months in monthly.values() if months.public and months.month.any()]
drawn = public[0] if public else monthly_rows(study.records("simulated", patients=500, stays=0))
rng = np.random.default_rng(p.seed)
several, failed = np.diff(drawn.starts) >= 4, drawn.event[drawn.headline]
chosen = [rng.permutation(np.flatnonzero(several & (failed == e)))[:4] for e in (True, False)]
chosen = rng.permutation(np.concatenate(chosen))

# %%
figure, (by_start, by_end) = plots.panels(2, sharey=True)
for line, patient in enumerate(chosen):
    left = drawn.duration[drawn.patient == patient]
    colour, fill = (plots.VERMILION, plots.VERMILION) if failed[patient] else (plots.BLUE, "white")
    for axes, end in ((by_start, left[0]), (by_end, 0)):
        axes.plot([end - left[0], end], [line, line], color=colour, linewidth=1)
        axes.plot(end - left, np.full(len(left), line), "|", color=colour, markersize=7)
        axes.plot(end, line, "o", color=colour, markerfacecolor=fill, markersize=7)
by_start.set(
    title="Aligned by start", xlabel="Years since risk started", ylabel="Patient", yticks=[]
)
by_end.set(title="Aligned by failure", xlabel="Years before failure or censoring")
study.figure(
    figure,
    "The survival paper's Figure 1. A tick is a monthly row, a filled circle the outcome, and an"
    " open circle censoring.",
    alt="Timelines of the same patients, lined up at their starts and then at their ends.",
    data=drawn,
    per_patient=True,
)

# %% [markdown]
# All rows train a model, but a patient with many rows would count many times in its score. Picking
# each patient's last row is tempting, and wrong: nobody knows at the time that a visit is the last
# before a heart attack. Headline results use the **first** row, which needs no look at the future.
#
# ## Missing values
#
# A risk score needs all its inputs at once. The survival paper calls a month *complete* if it has
# LDL, HDL and blood pressure (its section 5.1). We count the months at risk, and add a laxer
# definition for sources that have no LDL at all.

# %% tags=["nbval-check-output"]
needs = {
    "LDL, HDL, pressure": ["ldl", "hdl", "systolic_bp"],
    "HDL, pressure": ["hdl", "systolic_bp"],
}
paper = pd.read_csv(files("ehrstudy.study") / "papers" / "survival.csv")
paper = paper.query("metric == 'complete_share'").set_index("setting").value
complete = {("Published by the authors", "LDL, HDL, pressure"): dict(paper)}
for name, months in monthly.items():
    for needed, variables in needs.items():
        full = np.all([months.measured(variable) for variable in variables], axis=0)
        complete[label[name], needed] = {
            "patients": study.share(len(set(months.patient[full])), len(months.patients), months),
            "months": study.share(full.sum(), len(full), months),
        }

# %% tags=["nbval-check-output"]
complete = pd.DataFrame(complete).T.add_prefix("share of ")
study.table(
    complete,
    "Patients with at least one complete month, and months that are complete.",
    data=list(monthly.values()),
    counts=[],
    formats=dict.fromkeys(complete, ".0%" if study.sensitive else ".1%"),
)

# %% [markdown]
# Carrying a patient's history forward fills in some missing values. The next figure shows how many
# patients have any value of a catalogue variable when the mortality model must predict or, without
# that task, when their risk starts.

# %%
known = {}
for (name, task), cohort in cohorts.items():
    if task == "survival":
        names = cohort.variables.query("declared").name
        seen = ~np.isnan(cohort.snapshot(cohort.headline).values[:, : len(names)])
    elif task == "mortality":
        inputs = cohort.known()
        inputs = inputs.where(inputs.declared)
        names, seen = inputs.names[: inputs.values.shape[1]], ~np.isnan(inputs.values)
    else:
        continue
    known[name] = pd.Series([study.share(n, len(seen), cohort) for n in seen.sum(0)], list(names))

# %%
figure, panels = plots.panels(max(len(known), 1), height=6, squeeze=False)
for axes, (name, shares) in zip(panels[0], known.items(), strict=False):
    shares = 100 * shares.dropna().nlargest(40)
    sns.barplot(x=shares.to_numpy(), y=shares.index.str.replace("_", " "), errorbar=None, ax=axes)
    axes.set(title=label[name], xlabel="Patients (%)", ylabel="", xlim=(0, 100), ylim=(39.5, -0.5))
    axes.tick_params(axis="y", labelsize=7, length=0)
study.figure(
    figure,
    "Patients with a value at prediction time, for the 40 commonest variables at most.",
    alt="Horizontal bars, one for each variable, sorted by the share of patients with a value.",
    data=datasets,
)

# %% [markdown]
# ## Hourly windows
#
# The privacy paper takes its models from the benchmarks of MIMIC-Extract {cite:p}`wang2020`, so we
# take our inputs from there too. Each variable has three numbers in each hour $h$: the last hourly
# mean $x$, whether it was measured, and the time since.
# With $s$ the latest hour up to $h$ that has a measurement, we use
#
# $$
# \tilde x_h = \operatorname{clip}\!\left(\frac{x_s - \mu}{\sigma}, -5, 5\right), \qquad
# m_h = \mathbb{1}[s = h], \qquad \delta_h = \frac{h - s}{24},
# $$
#
# on a log scale for skewed labs. Three things differ from that pipeline, each to close a leak.
#
# 1. It fills the hours before a first value with the mean of the whole stay, which leaks the
#    future. Here they take the typical value, $\tilde x_h = 0$.
# 2. Its time since measured runs on from the previous patient. Here it restarts with each stay.
# 3. It computes $\mu$ and $\sigma$ from all patients, test patients included. Here they come from
#    the catalogue, so they also cost no privacy.
#
# To see the first leak, take a simulated stay in which a high lactate is found late.

# %%
icu = study.records("simulated", patients=0, stays=300, seed=p.seed, prevalence=0.2)
windows = presets.windows(icu, "mortality")
lactate = windows.hours.reshape(len(windows.label), windows.length, 3, -1)
lactate = lactate[..., windows.variables.index("lactate")]
waits = lactate[:, :, 1].argmax(axis=1) * (lactate[:, :, 1].sum(axis=1) > 2)
value, measured, since = lactate[np.argmax(waits * lactate[:, -1, 0])].T
hour = np.arange(windows.length)

# %%
figure, (top, bottom) = plots.panels(rows=2, height=1.9, sharex=True)
tempting = np.where(measured.cumsum() == 0, value[measured == 1].mean(), np.nan)
top.plot(hour, tempting, ":", color=plots.VERMILION, label="Filled with the mean of later values")
top.step(hour, value, where="post", color=plots.BLUE, label="Here")
top.plot(hour[measured == 1], value[measured == 1], "o", color=plots.BLUE, label="Measured")
top.set(ylabel="Lactate (scaled)")
top.legend()
bottom.step(hour, 24 * since, where="post", color=plots.BLUE)
bottom.set(xlabel="Hours since admission", ylabel="Hours since measured")
study.figure(
    figure,
    "One variable of one stay. The dotted line knows a result hours before the test is taken.",
    alt="A step line of lactate that stays at zero until first measured, above a sawtooth of time.",
    data=icu,
    per_patient=True,
)

# %% [markdown]
# The rule can be checked. Delete the records of every other patient, and everything after the
# prediction time, and compare the features of those who remain.

# %% tags=["nbval-check-output"]
patient, time = icu.events["patient"].to_numpy(), icu.events["time"].to_numpy()
kept = (patient % 2 == 0) & (time < icu.stays.start.to_numpy()[patient] + windows.length / 24)
again = presets.windows(replace(icu, events=icu.events.filter(kept)), "mortality")
remains = windows.patients.patient_id.isin(icu.patients.patient_id[::2]).to_numpy()
declared = [name for name in windows.variables if name not in windows.local]
before, after = (each.select(declared, ()).hours for each in (windows, again))
moved = (after != before)[remains.repeat(windows.length)]
study.say(f"Of their {moved.size:,} simulated feature values, **{moved.sum():,}** changed.")

# %% [markdown]
# ## Splits
#
# Rows of one patient resemble each other, so patients are split, never rows. A hash of the
# identifier decides the side, unless the source has a split of its own. Nobody changes sides when
# another patient is added, and a test patient of one chapter's hold-out is a test patient in all.
# Where years of care are known, a second split trains on the past and tests on each later period.

# %% tags=["nbval-check-output"]
sides = {}
for records in datasets:
    try:
        sides[label[records.name], "hold-out"] = splits.holdout(records.patients)
        for period, split in splits.by_period(records.patients).items():
            sides[label[records.name], f"test on {period}"] = split
    except Unsupported:
        continue
sides = pd.DataFrame({key: np.sum(split, axis=1) for key, split in sides.items()}, splits.PARTS)
study.table(sides.T, "Patients on each side, before a task's filters.", data=datasets)

# %% [markdown]
# ## The answer

# %% tags=["nbval-check-output"]
lines = []
for name, months in monthly.items():
    patients, events = len(months.patients), months.event[months.headline].sum()
    share = complete.loc[(label[name], "LDL, HDL, pressure"), "share of months"]
    finding = f"{share:.1%} of months are complete" if share > 0 else "hardly any month is complete"
    lines.append(
        f"- **{label[name]}, survival:** {study.count(patients, months)} patients are at risk,"
        f" {study.count(events, months)} have the outcome, and "
        + (finding if months.measured("ldl").any() else "no month is complete, for want of LDL")
    )
    row = {"metric": "complete_months", "value": share, "patients": patients, "events": events}
    study.report([row], dataset=name, task="survival")

# %% tags=["nbval-check-output"]
for (name, task), cohort in cohorts.items():
    if task == "mortality":
        by = " within the horizon of their first row" * (len(cohort.label) > len(cohort.patients))
        lines.append(
            f"- **{label[name]}, mortality:** of {study.count(len(cohort.patients), cohort)}"
            f" patients, {study.count(cohort.label[cohort.headline].sum(), cohort)} die{by}"
        )
study.say(
    "".join(f"{line}.\n" for line in lines)
    + f"\nIn the paper's hospital {paper['months']:.1%} of months were complete. A model that needs"
    " every input must discard or invent the rest; the survival model takes months as they come."
)
study.close()
