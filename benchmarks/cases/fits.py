"""The steps that need TensorFlow, on the inputs of `steps`."""

from pathlib import Path

from benchmarks.cases.steps import load, write_files
from benchmarks.worker import Job
from ehrstudy import Boosting, Classifier, Cox, DeepSurvival
from ehrstudy.survival.config import DEFAULT


def survival(patients: int) -> Job:
    """A fit of `default` that draws as many rows as there are, and every patient's risks."""
    months = load("months", patients)
    config = DEFAULT.but(steps=max(1, len(months.age) // DEFAULT.batch), epochs=None)
    return Job(lambda: DeepSurvival(config).fit(months).predict_risk(months))


def private(patients: int, model: str) -> Job:
    """The default recipe at epsilon 1, and every patient's risk."""
    windows = load("windows", patients)
    return Job(lambda: Classifier(model, 1.0).fit(windows).predict_risk(windows))


def private_survival(patients: int) -> Job:
    """The private survival model at epsilon 1, and every patient's risks."""
    months = load("months", patients)
    return Job(lambda: DeepSurvival(epsilon=1).fit(months).predict_risk(months))


def baselines(patients: int) -> Job:
    """Cox regression and boosting, each tuned on validation patients."""
    months = load("months", patients)
    models = Cox(penalty=(0.001, 0.01, 0.05)), Boosting()
    return Job(lambda: [model.fit(months) for model in models], warm=False)


def write_model(patients: int) -> None:
    """The inputs of `steps`, and a briefly trained survival model in the folder `model`."""
    write_files(patients)
    if not Path("model").exists():
        months = load("months", patients)
        DeepSurvival(DEFAULT.but(steps=20)).fit(months).save("model")
