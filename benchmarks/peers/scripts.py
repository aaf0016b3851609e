"""Whole commands as an analyst would script them. Each is timed as a new process.

python -m benchmarks.peers.scripts NAME
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.worker import Job

STAYS, NEW_STAYS, COHORT = "stays.csv.gz", "new_stays.csv", "cohort.csv"
_NUMBERED = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
_DIAGNOSES = ["diag_1", "diag_2", "diag_3"]


def job(script: str, **_: object) -> Job:
    """One of the scripts below. The answer of a classifier is its AUROC on the new stays."""
    if script == "cox_predict":
        cox_fit()
    command = [sys.executable, "-m", __name__, script]
    return Job(
        lambda: subprocess.run(command, check=True),
        answer=lambda _: [] if script.startswith("cox") else auroc(_risks(script)),
    )


def auroc(risk: Any) -> list[float]:
    """That of the new stays' risks."""
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    return [roc_auc_score(pd.read_csv(NEW_STAYS, usecols=["readmitted"]).readmitted == "<30", risk)]


def _risks(script: str) -> Any:
    model, (x, _) = _loaded(script), _stays(NEW_STAYS)
    return model.predict_proba(x)[:, 1] if script == "logistic" else model.predict(x)


def _stays(file: str) -> tuple[Any, Any]:
    """The predictors and the label. The script is told which numbers are categories."""
    import pandas as pd

    kinds = dict.fromkeys([*_NUMBERED, *_DIAGNOSES], "category")
    x = pd.read_csv(file, dtype=kinds, keep_default_na=False)
    x, label = x.drop(columns=["encounter_id", "patient_nbr", "readmitted"]), x.readmitted == "<30"
    return x.astype(dict.fromkeys(x.select_dtypes(object), "category")), label


def _save(script: str, model: Any) -> None:
    Path(f"{script}.pickle").write_bytes(pickle.dumps(model))


def _loaded(script: str) -> Any:
    return pickle.loads(Path(f"{script}.pickle").read_bytes())


def logistic() -> None:
    """scikit-learn's logistic regression on sparse columns."""
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x, label = _stays(STAYS)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(x.select_dtypes("category"))),
        remainder=StandardScaler(),
        sparse_threshold=1,
    )
    _save("logistic", make_pipeline(columns, LogisticRegression(C=0.1, max_iter=200)).fit(x, label))


def lightgbm() -> None:
    """300 trees, with the categories as such."""
    import lightgbm

    settings = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "verbosity": -1}
    settings |= {"feature_fraction": 0.5, "cat_smooth": 50, "cat_l2": 50}
    _save("lightgbm", lightgbm.train(settings, lightgbm.Dataset(*_stays(STAYS)), 300))


def _cohort() -> Any:
    import pandas as pd

    table = pd.get_dummies(pd.read_csv(COHORT), columns=["site"], drop_first=True)
    return table.fillna(table.median())


def cox_fit() -> None:
    """lifelines' Cox regression, with medians for the missing values."""
    from lifelines import CoxPHFitter

    _save("cox", CoxPHFitter().fit(_cohort(), "days", "died"))


def cox_predict() -> None:
    """Its risks at one horizon, into a file."""
    survival = _loaded("cox").predict_survival_function(_cohort(), times=[365])
    (1 - survival.T).to_csv("cox_risks.csv")


_SCRIPTS: dict[str, Callable[[], None]] = {
    script.__name__: script for script in (logistic, lightgbm, cox_fit, cox_predict)
}

if __name__ == "__main__":
    _SCRIPTS[sys.argv[1]]()
