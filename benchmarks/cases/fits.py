"""The steps that need TensorFlow, on the inputs of `steps`."""

from pathlib import Path

from benchmarks.cases.steps import everyone, load, write_files
from benchmarks.worker import Job
from ehrprep.splits import holdout
from ehrstudy import classifiers, saved
from ehrstudy.classifiers.recipes import Name
from ehrstudy.survival import fitting
from ehrstudy.survival.baselines import boosting, cox
from ehrstudy.survival.config import DEFAULT
from ehrstudy.survival.design import Design
from ehrstudy.survival.private import fit as private_fit


def survival(patients: int) -> Job:
    """A fit of `default` that draws as many rows as there are, and every patient's risks."""
    months = load("months", patients)
    config = DEFAULT.but(steps=max(1, len(months.age) // DEFAULT.batch))
    return Job(lambda: fitting.fit(months, everyone(months), config).predict(months))


def private(patients: int, model: Name) -> Job:
    """The default recipe at epsilon 1, and every patient's risk."""
    windows, recipe = load("windows", patients), classifiers.default_recipe(model, 1.0)
    return Job(lambda: classifiers.fit(windows, everyone(windows), recipe).predict(windows))


def private_survival(patients: int) -> Job:
    """The private survival model at epsilon 1, and every patient's risks."""
    months = load("months", patients)
    return Job(lambda: private_fit(months, everyone(months), 1.0, seed=0).predict(months))


def baselines(patients: int) -> Job:
    """Cox regression and boosting, each tuned on validation patients."""
    months = load("months", patients)

    def run() -> None:
        design = Design(months, holdout(months.patients))
        for baseline in cox, boosting:
            baseline(design, 0)

    return Job(run, warm=False)


def write_model(patients: int) -> None:
    """The inputs of `steps`, and a briefly trained survival model in the folder `model`."""
    write_files(patients)
    if not Path("model").exists():
        months = load("months", patients)
        saved.save(fitting.fit(months, everyone(months), DEFAULT.but(steps=20)), Path("model"))
