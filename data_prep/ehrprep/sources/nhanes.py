"""NHANES 1999-2016, one examination a person, with deaths to 2019 from the NCHS linkage.

Covariates come from two published tables, BioAge's and cardioStatsUSA's. Only the columns named
in the catalogue are read. That leaves out BioAge's columns from an older death linkage, which
leak the outcome, and tests done in a few cycles only, whose absence would mark the calendar.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue.standardise import standardise_frame
from ehrprep.records import MONTH, YEAR, Attrition, Records, known_content
from ehrprep.sources.downloads import fetch, parsed
from ehrprep.sources.rtables import read_table

GITHUB = "https://raw.githubusercontent.com/"
BIOAGE = (
    GITHUB + "dayoonkwon/BioAge/b1f9fc02f086cd4aa74185f2335ab1366082e7fe/data/NHANES4.rda",
    "de407b8bae125d07eefe383b8c08d558ef74d46f39f6ed563518e312cf564b46",
)
CARDIO = (
    GITHUB + "jhs-hwg/cardioStatsUSA/4416809deeee127e167c33cb20ee2c7216ef48a6/data/nhanes_data.rda",
    "8966e9a5e585c4e303bd91a42180c366dedc4fbdd307f2ef90318422aeeb9e2d",
)
LINKAGE = "https://ftp.cdc.gov/pub/Health_Statistics/NCHS/datalinkage/linked_mortality/"
CYCLES = range(1999, 2017, 2)
COUNTS = {"linked adults": 47_056, "deaths": 8_182, "deaths from heart disease": 2_098}
RACES = {1: "White", 2: "Black", 3: "Hispanic", 4: "Other"}
FRAMINGHAM_AGES = (30, 74)
LAST_TUNING_CYCLE = 2003  # the classifiers' recipes were chosen on the cycles up to this
NOTES = (
    "This is a survey with one examination a person, not a hospital's records.",
    "The only coronary event on record is death from heart disease, which is broader than"
    " coronary heart disease. It is coded as ICD-9 411, as is coronary disease reported at the"
    " examination.",
    "NCHS perturbs some follow-up times and causes of death. Follow-up shortens with each cycle.",
)


def _linkage(*files: Path) -> pd.DataFrame:
    """The linked mortality files; ``months`` count from the examination."""
    spans = {
        "id": (0, 6),
        "eligible": (14, 15),
        "dead": (15, 16),
        "cause": (16, 19),
        "months": (45, 48),
    }
    return pd.concat(
        pd.read_fwf(file, colspecs=list(spans.values()), names=list(spans), na_values=".")
        for file in files
    ).astype(float)


def _people() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The joined tables, for adults with follow-up, and who was dropped."""
    bioage, cardio = (parsed(read_table, [fetch("nhanes", *file)]) for file in (BIOAGE, CARDIO))
    # No checksum is published for the linkage files, so their content is counted instead.
    names = [f"NHANES_{year}_{year + 1}_MORT_2019_PUBLIC.dat" for year in CYCLES]
    deaths = parsed(_linkage, [fetch("nhanes", LINKAGE + name, None) for name in names])
    bioage["id"] = bioage.sampleID.str.partition("_")[2].astype(float)  # one is written 1e+05
    cardio["id"] = cardio.svy_id.astype(float)
    people = bioage.merge(deaths, how="left", on="id").merge(cardio, how="left", on="id")
    cohort = Attrition(len(people))
    cohort.drop("Surveyed after 2016", people.year > CYCLES[-1])
    cohort.drop("Not eligible for the death linkage", people.eligible != 1)
    cohort.drop("Interviewed but not examined", people.months.isna())
    return people[cohort.kept].reset_index(drop=True), cohort.table()


def _events(people: pd.DataFrame, end: pd.Series) -> pd.DataFrame:
    """The catalogue's columns as raw events on the day of the examination."""
    answered = people.cc_smoke.notna()
    people = people.assign(
        smoker=(people.cc_smoke == "Current").astype(float).where(answered),
        former_smoker=(people.cc_smoke == "Former").astype(float).where(answered),
        heart_death=np.where(people.cause == 1, "Yes", "No"),
    )
    parts = []
    for variable in catalogue.table().itertuples():
        for code in catalogue.entries(variable.nhanes):
            values = people[code]
            if variable.kind in catalogue.CODED:
                values = (values == "Yes").astype(float).replace(0, np.nan)
            time = end if code == "heart_death" else 0.0
            part = {"patient": people.index, "time": time, "kind": variable.kind, "code": code}
            parts.append(pd.DataFrame({**part, "value": values.astype(float)}).dropna())
    return pd.concat(parts)


def read(ages: Sequence[int] = FRAMINGHAM_AGES) -> Records:
    """All linked adults. Cohorts with a coded outcome keep to ``ages``, both ends included."""
    people, dropped = _people()
    age = people.age.astype(float)
    end = (people.months + 0.5) * MONTH  # whole months are reported, so take the middle
    reasons = {
        f"Not aged {ages[0]} to {ages[1]}": ~age.between(*ages),
        "Medical history not in the tables": people.svy_id.isna(),
    }
    ineligible = np.select(list(reasons.values()), range(len(reasons)), -1)
    patients = pd.DataFrame(
        {
            "patient_id": people.id.astype(int).astype(str),
            "sex": people.gender.map({1: "M", 2: "F"}),
            "race": people.ethnicity.map(RACES),
            "birth": -(age + 0.5) * YEAR,
            "death": end.where(people.dead == 1),
            "last_contact": end,
            "index_time": 0.0,
            "period": people.year,
            "split": (people.year <= LAST_TUNING_CYCLE).map({True: "tuning"}),
            "ineligible": pd.Categorical.from_codes(ineligible, list(reasons)),
        }
    )
    events, discarded = standardise_frame(_events(people, end), "nhanes")
    counts = (len(people), (people.dead == 1).sum(), (people.cause == 1).sum())
    return Records(
        "nhanes",
        patients,
        events,
        catalogue.names("nhanes"),
        discarded=discarded,
        dropped=dropped,
        notes=NOTES,
        **known_content(COUNTS, counts),
    )
