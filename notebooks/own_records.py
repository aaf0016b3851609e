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
# # Can this study run on your records?
#
# The privacy paper used MIMIC-III {cite:p}`suriyakumar2020,johnson2016`, and the survival paper
# one hospital's records {cite:p}`ranganath2016`. Neither is open. If you hold such data, name the
# folder and the other chapters run on it, with no database to set up:
#
# ```bash
# ehrstudy check FOLDER
# ehrstudy run hospital -p data FOLDER
# ```
#
# This chapter follows an export from its files to the list of analyses that it supports. It uses
# simulated patients, and yours too when `data` is set. The [manual](../docs/your-data.md) has the
# five formats: plain tables, MIMIC-III, MIMIC-IV, OMOP and MEDS.

# %% tags=["parameters"]
data = None
outcome = None
code_map = {}
variables = None
date_order = None
decimal_mark = None
period_basis = "years"
true_years = None
deaths_linked_until = None
care = None
folds = 3
periods = 6
seed = 0

# %%
from ehrstudy.study import Study

study = Study.open("own_records", globals())
p = study.params

# %%
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import seaborn as sns

from ehrprep import catalogue, check
from ehrprep.formats import folder
from ehrprep.sources.options import Options
from ehrprep.sources.simulator import Simulation, write_tables
from ehrstudy import plots
from ehrstudy.study import display

# %% [markdown]
# ## A hospital's export
#
# The simplest format is two tables, `patients` and `events`, with an optional third for ICU
# `stays`. We write simulated patients in that form and read them back.

# %%
scratch = TemporaryDirectory()
tidy, messy, work = (Path(scratch.name, name) for name in ("tidy", "messy", "work"))
write_tables(tidy, Simulation(patients=150, stays=100, seed=p.seed), "csv")
export = replace(folder.read(tidy, work), name="simulated", simulated=True)

# %% [markdown]
# Real exports are less tidy. Here is the same one as a European hospital might save it: a title
# above the header, semicolons, decimal commas, the day before the month, its own code for systolic
# pressure, and cholesterol in mmol/L with no unit written down.


# %%
def save(table, name):
    style = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y %H:%M:%S", "index": False}
    (messy / name).write_text("Export for research\n\n" + table.to_csv(**style))


messy.mkdir()
events = pd.read_csv(tidy / "events.csv", parse_dates=["time"])
events.loc[events.code == "total_cholesterol", "value"] /= 38.67
events["code"] = events.code.replace({"systolic_bp": "RR_SYS", "total_cholesterol": "CHOL_MMOL"})
save(events, "events.csv")
save(pd.read_csv(tidy / "patients.csv"), "patients.csv")

# %% [markdown]
# The reader works out the layout for itself. It cannot know what the local codes mean, so the
# parameter file says it, under `code_map`. This is `params/hospital.yml`:
#
# ```{literalinclude} ../params/hospital.yml
# :language: yaml
# ```
#
# A code with no entry is still a feature of the default non-private models, under its own name.
# Mapping it adds a unit, a plausible range and a known scale, which Framingham's score needs and a
# private fit would otherwise pay for. With the map, the two exports should agree.

# %% tags=["nbval-check-output"]
local = {"RR_SYS": "systolic_bp", "CHOL_MMOL": "total_cholesterol@mmol/L"}
reread = folder.read(messy, work, Options(code_map=local))
ordered = "SELECT patient, time, code, value FROM events ORDER BY ALL"
before, after = export.query(ordered), reread.query(ordered)
pd.testing.assert_frame_equal(before, after, rtol=1e-6)
study.say(f"All {len(after):,} simulated events agree, to six digits.")

# %% [markdown]
# ## What the reader refuses
#
# It is tempting to let a parser guess. But 01/02/2024 is in January or in February, and 1.234 is
# about one or about a thousand; a wrong guess moves a test to after the diagnosis and nothing
# fails. In the export above, cells such as 25/03/2010 settled the matter. In this table none does,
# and it has other faults besides. `ehrstudy check` lists them all at once, by place and never by
# value.

# %% tags=["nbval-check-output"]
(messy / "events.csv").write_text("""patient_id;time;kind;code;value
nobody;01/02/2024;lab;creatinine;1.234
nobody;03/02/2024;test;glucose;high
""")
faults = check.check(messy).problems
rows = [(each.file, ", ".join(map(str, each.lines)), each.column, each.cause) for each in faults]
problems = pd.DataFrame(rows, columns=["file", "lines", "column", "cause"]).set_index("file")
study.table(problems, "The problems found in a made-up table of two rows.", data=None)

# %% [markdown]
# ## MIMIC
#
# The paper prepares MIMIC-III with MIMIC-Extract {cite:p}`wang2020`, which needs PostgreSQL. Here
# the compressed files are read as downloaded, and the catalogue maps their item numbers. Two
# charting systems were used in turn, so most variables have several.

# %% tags=["nbval-check-output"]
shown = ["heart_rate", "temperature", "creatinine", "fio2"]
items = catalogue.table().loc[shown, ["unit", "mimic"]].rename(columns={"mimic": "MIMIC items"})
items["MIMIC items"] = items["MIMIC items"].str.replace("|", ", ")
mapped = len(catalogue.of_kind(catalogue.names("mimic"), catalogue.MEASURED))
study.table(items, f"Some of the {mapped} vitals and labs mapped in MIMIC.", data=None)

# %% [markdown]
# MIMIC holds a trap. Each patient's dates are moved by a random number of years, so "train on
# earlier years, test on the next" runs without complaint and is only a random split. The reader
# gives such records no years. `params/mimic.yml` uses the one order that survives the shift, that
# of the two systems; MIMIC-IV {cite:p}`johnson2023` dates each patient to within three years.
#
# ```{literalinclude} ../params/mimic.yml
# :language: yaml
# ```
#
# ## What the records hold
#
# From here on the records are yours if `data` is set. A folder is never treated as public, even a
# copy of an open data set, so the counts below are rounded and small ones are withheld. The
# simulated export gets the same treatment.

# %%
records = study.datasets([])[0] if p.data else export
found = check.coverage(records)
measured = found[found.mapped].set_index("code").patients
shares = measured.map(lambda count: study.share(count, len(records.patients), records))
shares = 100 * shares.dropna().head(20)
least = check.MIN_PATIENTS_TO_PRINT
common = (measured >= least).sum()
study.say(f"{common} catalogue variables are measured in {least} patients or more.")

# %% [markdown]
# The figure shows the most widely measured of them. It omits a variable that nearly everyone has,
# since its bar would count the few who do not.

# %%
if len(shares):
    figure, axes = plots.panels()
    sns.barplot(shares, orient="y", errorbar=None, ax=axes)
    axes.set(xlabel="Patients with at least one value (%)", ylabel="", xlim=(0, 100))
    alt = "Horizontal bars, one a variable, from the most widely measured down."
    study.figure(figure, "Coverage of the catalogue's variables.", alt=alt, data=records)

# %% [markdown]
# No row vanishes in silence. A value in an unknown unit or outside the plausible range is left out
# and counted, and so is a row with no number or no time.

# %% tags=["nbval-check-output"]
left_out = check.left_out(records).set_index("reason")[["events"]]
if len(left_out):
    study.table(left_out, "Rows left out, by reason.", data=records)
else:
    study.say("No row of these records was left out.")
for note in records.notes:
    study.say(display.text(note))

# %% [markdown]
# ## The answer
#
# The last step of the check builds each analysis's cohort and split, as its chapters do. One that
# the records cannot support says why on its page, and the others go on.

# %% tags=["nbval-check-output"]
support = check.support(records, p.outcome, p.folds, p.periods).set_index("analysis")
answers = support.assign(supported=support.supported.map({True: "yes", False: "no"}))
study.table(answers, "The analyses that the records support.", data=records)

# %% tags=["nbval-check-output"]
if not p.data:
    rows = [{"group": name, "value": float(can)} for name, can in support.supported.items()]
    study.report(rows, dataset=export.name, metric="supported", patients=len(export.patients))
study.say(
    f"{'Your records hold' if p.data else 'The simulated export holds'} "
    f"{study.count(len(records.patients), records)} patients, and "
    f"**{support.supported.sum()} of the {len(support)} analyses** can run on them."
)
scratch.cleanup()
study.close()
