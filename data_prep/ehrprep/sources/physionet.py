"""The PhysioNet/Computing in Cardiology Challenge 2012: the first 48 hours of 12,000 ICU stays."""

import io
import tarfile
from pathlib import Path

import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue.standardise import standardise_frame
from ehrprep.errors import DataError
from ehrprep.records import YEAR, Protocol, Records, known_content
from ehrprep.sources.downloads import fetch, parsed

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
CHECKSUMS = {
    "set-a.tar.gz": "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
    "set-b.tar.gz": "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
    "set-c.tar.gz": "a4a56b95bcee4d50a3874fe298bf2998f2ed0dd98a676579573dc10419329ee1",
    "Outcomes-a.txt": "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    "Outcomes-b.txt": "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
    "Outcomes-c.txt": "0b32dcb7753c0f18f2f5fde498a28618b8879c5e527ce0dae8ad120dd7e205c9",
}
SETS = {"a": "train", "b": "validation", "c": "test"}
COUNTS = {"stays": 12_000, "deaths in set A": 554, "deaths in set B": 568, "deaths in set C": 585}
DESCRIPTORS = ["RecordID", "Age", "Gender", "ICUType"]
UNITS = {1: "coronary", 2: "cardiac_surgery", 3: "medical", 4: "surgical"}
VENTILATED_FOR = 8 / 24  # days after each charting, which is usually every four hours
PROTOCOL = Protocol(
    input_hours=48,
    recorded_hours=48,
    long_stay_days=7,
    intervention="ventilation",
)
NOTES = (
    "Every stay has 48 hours of records. Death and length of stay are those of the hospital stay.",
    "There are no vasopressors, so ventilation stands in. It is charted only when on, and counts"
    " as on for eight hours after each charting.",
    "Set A trains, set B validates and set C tests. There are no ethnic groups or years.",
)


def _series(archive: Path) -> pd.DataFrame:
    """Every line of every stay's file: ``record``, ``time`` in days, ``code`` and ``value``."""
    with tarfile.open(archive) as tar:
        bodies = [
            file.read().partition(b"\n")[2]
            for member in tar
            if Path(member.name).stem.isdigit() and (file := tar.extractfile(member))
        ]
    text = io.BytesIO(b"\n".join(bodies).replace(b":", b","))
    lines = pd.read_csv(text, names=["hour", "minute", "code", "value"], dtype={"code": "category"})
    return lines[["code", "value"]].assign(
        record=lines.value.where(lines.code == "RecordID").ffill().astype(int),
        time=(lines.hour * 60 + lines.minute) / 1440,
    )


def _outcomes(file: Path) -> pd.DataFrame:
    """Length of stay and death. The severity scores beside them are not features."""
    return pd.read_csv(file)[["RecordID", "Length_of_stay", "In-hospital_death"]]


def read() -> Records:
    """All three sets, one stay a patient."""
    files = {name: fetch("physionet2012", URL + name, sha256) for name, sha256 in CHECKSUMS.items()}
    lines = pd.concat(parsed(_series, [files[f"set-{letter}.tar.gz"]]) for letter in SETS)
    outcomes = pd.concat(
        parsed(_outcomes, [files[f"Outcomes-{letter}.txt"]]).assign(split=split)
        for letter, split in SETS.items()
    ).set_axis(["record", "days", "died", "split"], axis=1)
    outcomes = outcomes.reset_index(drop=True)
    if set(outcomes.record) != set(lines.record.unique()):
        raise DataError("The PhysioNet 2012 archives and outcome files list different stays.")

    lines = lines[lines.value != -1]  # the challenge's mark for a missing value
    lines = lines.assign(patient=pd.Index(outcomes.record).get_indexer(lines.record))
    is_descriptor = lines.code.isin(DESCRIPTORS)
    descriptors = (
        lines[is_descriptor].astype({"code": str}).groupby(["patient", "code"]).value.first()
    )
    descriptors = descriptors.unstack().reindex(columns=DESCRIPTORS)
    patients = pd.DataFrame(
        {
            "patient_id": outcomes.record.astype(str),
            "sex": descriptors.Gender.map({0: "F", 1: "M"}),
            "birth": -(descriptors.Age + 0.5) * YEAR,
            "split": outcomes.split,
        }
    )
    stays = pd.DataFrame(
        {
            "patient": outcomes.index,
            "start": 0.0,
            "end": outcomes.days.where(outcomes.days >= 0).astype(float),
            "unit": descriptors.ICUType.map(UNITS),
            "died": outcomes.died == 1,
        }
    )
    charted = lines.loc[lines.code == "MechVent", ["patient", "time"]].reset_index(drop=True)
    ventilation = charted.rename(columns={"time": "start"}).assign(
        end=charted.time + VENTILATED_FOR
    )
    events, discarded = standardise_frame(lines[~is_descriptor], "physionet")
    counts = (len(outcomes), *outcomes.groupby("split", sort=False).died.sum())
    return Records(
        "physionet2012",
        patients,
        events,
        catalogue.names("physionet"),
        stays,
        ventilation,
        PROTOCOL,
        discarded=discarded,
        notes=NOTES,
        **known_content(COUNTS, counts),
    )
