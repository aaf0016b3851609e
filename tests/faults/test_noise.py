"""A user's records get their noise and batches from a cipher; public data keep their streams."""

import copy

import numpy as np
import pytest
from randomgen import AESCounter

from ehrprep import sources
from ehrprep.presets import windows
from ehrstudy import Classifier
from ehrstudy.privacy import Ledger, Mechanism
from ehrstudy.privacy.statement import page
from ehrstudy.training import loop
from ehrstudy.training.sampling import Poisson


def training_stream(ledger):
    return ledger.charge_training(Mechanism(1.0, 1.0), 0.1, 10)


def test_every_stream_of_a_private_fit_to_own_records_is_cryptographic(monkeypatch):
    stays = windows(sources.load("simulated", patients=0, stays=300, prevalence=0.3), "mortality")
    used, draw, normal = {}, Poisson.draw, loop.standard_normal
    monkeypatch.setattr(Poisson, "draw", lambda s, g, n: draw(s, used.setdefault("batches", g), n))
    monkeypatch.setattr(
        loop, "standard_normal", lambda g, *n: normal(used.setdefault("noise", g), *n)
    )
    ledger = Ledger(public=False, seed=0)
    model = Classifier("lr", 1.0).fit(stays, ledger=ledger)
    streams = [ledger._rng, used["batches"], used["noise"]]
    assert all(isinstance(each.bit_generator, AESCounter) for each in streams)
    assert len({each.bit_generator.state["s"]["seed"].tobytes() for each in streams}) == 3
    assert "AES" in page(model.statement)


@pytest.mark.parametrize(("public", "seed"), [(False, 0), (False, None), (True, None)])
def test_a_secret_stream_repeats_in_a_copy_alone(public, seed):
    ledger = Ledger(public, seed)
    ledger.size(100, 1.0)
    ledgers = [copy.deepcopy(ledger), ledger, Ledger(public, seed)]
    copied, first, other = (training_stream(each).random() for each in ledgers)
    assert copied == first != other


def test_a_seeded_stream_is_the_published_one():
    published = np.random.default_rng(np.random.default_rng([3, 1]).integers(2**63, size=4))
    assert training_stream(Ledger(True, 3)).random() == published.random()
