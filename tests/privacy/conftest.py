import numpy as np
import pytest

from ehrprep import presets, sources
from ehrstudy.classifiers.networks import CNN, GRUD, Logistic
from ehrstudy.training import as_tensors

NETWORKS = {
    "lr": Logistic(3, 6, 2, 2),
    "lr of four classes": Logistic(3, 6, 2, 4),
    "grud": GRUD(3, 6, 2, 2, units=4),
    "cnn": CNN(4, 24, 2, 4, filters=8, units=5, spans=(2, 3)),
}


@pytest.fixture(params=NETWORKS)
def problem(request):
    """A small network, random weights for it, and 230 overlapping windows."""
    network, rng = NETWORKS[request.param], np.random.default_rng(0)
    weights = {k: v + rng.normal(0, 0.3, v.shape) for k, v in network.initial_weights(rng).items()}
    data = {
        "hours": rng.normal(size=(240, network.width)),
        "first": np.arange(230, dtype=np.int32),
        "static": rng.normal(size=(230, 2)),
        "label": rng.integers(network.classes, size=230, dtype=np.int32),
        "ridge": 0.0,
    }
    return network, as_tensors(weights), as_tensors(data)


@pytest.fixture(scope="session")
def stays():
    return sources.load("simulated", patients=0, stays=900, prevalence=0.2)


@pytest.fixture(scope="session")
def cohort(stays):
    return presets.windows(stays, "mortality")
