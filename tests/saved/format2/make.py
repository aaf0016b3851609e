"""How the files beside this one were made, at commit 4ee4936: `python make.py` in this folder.

It is never run again: the point of the files is that an earlier release wrote them.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from ehrprep.sources.simulator import Simulation, write_tables
from ehrstudy import Boosting, Budget, Classifier, Cox, DeepSurvival, evaluate, load, read, saved
from ehrstudy.survival.config import DEFAULT, PAPER
from ehrstudy.survival.framingham import Framingham

HERE = Path(__file__).parent
TIMES = {"time": "days", "event": "status", "outcome": "relapse", "horizons": [365, 730]}
COMPETING = TIMES | {"competing": "death", "ignore": "relapsed"}
LABEL = {"label": "relapsed", "ignore": ["days", "status"]}
INDEXED = {"index": "icu_admission", "offset": "24h", "outcome": "death", "horizons": ["7d"]}
SMALL = DEFAULT.but(latents=4, encoder=4, steps=100)
SMALL_PAPER = PAPER.but(latents=4, steps=50)


def table(size, seed):
    """Simulated patients, with curved and time-varying effects, categories and missing values."""
    rng = np.random.default_rng(seed)
    marker, age = rng.normal(size=(2, size))
    stage = rng.choice(["I", "II", "III"], size)
    smoker = rng.choice(["yes", "y", "no", "n"], size, p=[0.25, 0.05, 0.6, 0.1])
    level = 0.7 * marker + 0.3 * age**2 + 0.6 * (stage == "III") + 0.5 * (smoker >= "y")
    relapse = 1500 * (rng.exponential(size=size) / np.exp(level)) ** np.exp(0.3 * marker)
    times = np.array([relapse, *rng.exponential([[3000], [1500]], (2, size))])
    return pd.DataFrame(
        {
            "patient_id": [f"simulated-{seed}-{number}" for number in range(size)],
            "days": np.ceil(times.min(axis=0)),
            "status": np.array(["relapse", "death", "alive"])[times.argmin(axis=0)],
            "relapsed": (times.argmin(axis=0) == 0).astype(int),
            "marker": (40 + 9 * marker).round(1),
            "age": (60 + 10 * age).round(),
            "stage": stage,
            "smoker": smoker,
            "treated": rng.integers(2, size=size),
            "dose": np.where(rng.random(size) < 0.3, np.nan, rng.lognormal(size=size).round(2)),
        }
    )


def infusions(folder):
    """Give every other stay an infusion, from its 14th hour to its 30th."""
    stays = pd.read_csv(folder / "stays.csv", parse_dates=["start"])[::2]
    start, end = (stays.start + pd.Timedelta(hours=hours) for hours in (14, 30))
    stays.assign(start=start, end=end).to_csv(folder / "interventions.csv", index=False)


def models():
    """Each model's name, which starts with its kind of data; the estimator; and its question."""
    swapped = COMPETING | {"outcome": "death", "competing": "relapse"}
    visits, icu = {"care": "visits"}, {"care": "icu"}
    return {
        "table-dsa": (DeepSurvival(), COMPETING),
        "table-dsa-rarer-cause": (DeepSurvival(SMALL), swapped),
        "table-dsa-paper": (DeepSurvival(SMALL_PAPER), COMPETING),
        "table-dsa-private": (DeepSurvival(epsilon=3), COMPETING),
        "table-cox": (Cox(), COMPETING),
        "table-boosting": (Boosting(), COMPETING),
        "table-lr": (Classifier("lr"), COMPETING),
        "table-lr-private": (Classifier("lr", epsilon=3), COMPETING),
        "table-lr-label": (Classifier("lr"), LABEL),
        "table-lr-label-private": (Classifier("lr", epsilon=3), LABEL),
        "table-boosting-label": (Classifier("boosting"), LABEL),
        "clinic-dsa": (DeepSurvival(SMALL), {}),
        "clinic-dsa-paper": (DeepSurvival(SMALL_PAPER), {}),
        "clinic-dsa-private": (DeepSurvival(epsilon=3), {}),
        "clinic-cox": (Cox(), {}),
        "clinic-boosting": (Boosting(), {}),
        "clinic-framingham": (Framingham(), {}),
        "clinic-lr": (Classifier("lr"), visits),
        "clinic-lr-private": (Classifier("lr", epsilon=3), visits),
        "clinic-boosting-label": (Classifier("boosting"), visits),
        "icu-lr": (Classifier("lr"), icu),
        "icu-lr-private": (Classifier("lr", epsilon=3), icu),
        "icu-grud": (Classifier("grud"), icu),
        "icu-grud-private": (Classifier("grud", epsilon=3), icu),
        "icu-cnn-intervention": (Classifier("cnn"), {"preset": "intervention"}),
        "icu-cnn-private": (Classifier("cnn", epsilon=3), icu),
        "icu-dsa-indexed": (DeepSurvival(SMALL), INDEXED),
        "icu-dsa-indexed-private": (DeepSurvival(epsilon=3), INDEXED),
        "icu-cox-indexed": (Cox(), INDEXED),
        "icu-lr-indexed": (Classifier("lr"), INDEXED),
    }


def main(work):
    few = {"labs": 13, "medications": 8, "diagnoses": 8, "seed": 1}
    write_tables(work / "clinic", Simulation(patients=1500, stays=0, **few))
    write_tables(work / "icu", Simulation(patients=0, stays=800, prevalence=0.2, **few), "csv")
    variables = ("heart_rate", "systolic_bp", "lactate")
    infusions(work / "icu")
    training = {"table": table(3000, 1), "clinic": read(work / "clinic")}
    training["icu"] = read(work / "icu", variables=variables)

    new = table(16, 2)
    new.loc[0, "marker"], new.loc[1, "stage"], new.loc[2, "age"] = np.nan, "IV", 150
    new.to_csv(HERE / "table.csv", index=False)
    write_tables(HERE / "clinic", Simulation(patients=8, stays=0, **few | {"seed": 2}), "csv")
    write_tables(HERE / "icu", Simulation(patients=0, stays=4, **few | {"seed": 2}), "csv")
    infusions(HERE / "icu")
    scored = {name: read(HERE / name) for name in ("clinic", "icu")}
    scored["table"] = HERE / "table.csv"

    risks = []
    for name, (model, question) in models().items():
        data = name.partition("-")[0]
        with Budget(HERE / "ledger.json" if data == "table" else work / "ledger.json"):
            model.fit(training[data], **question).save(HERE / "models" / name)
        found = saved.predict(load(HERE / "models" / name), scored[data])
        found = found.set_index("patient_id").filter(like="risk").rename_axis(columns="column")
        risks.append(found.stack().rename("risk").reset_index().assign(model=name))
    columns = ["model", "patient_id", "column", "risk"]
    pd.concat(risks)[columns].to_csv(HERE / "risks.csv", index=False, float_format="%.8g")

    with Budget(HERE / "ledger.json") as budget:
        evaluate(load(HERE / "models" / "table-cox"), table(3000, 3), epsilon=1)
    print(budget.spent().epsilon, budget.spent().delta)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
