"""DP-SGD on the three classifiers."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.worker import Job
from ehrstudy.backend import tf
from ehrstudy.classifiers.layout import Layout
from ehrstudy.classifiers.networks import NETWORKS
from ehrstudy.privacy import Ledger, Mechanism
from ehrstudy.training import Layers, Poisson, Schedule, as_tensors, train


def job(model: str, batch: int, patients: int, examples: int) -> Job:
    """A whole fit of `examples` examples. It leaves weights.npz, from which peers start."""
    hours, label = inputs.windows(model, patients)
    width = hours.shape[-1]
    length = hours[0].size // width
    first = np.arange(patients, dtype=np.int32) * length
    network = NETWORKS[model](length, width, 0, inputs.CLASSES[model])
    laid_out = Layout(network, hours.reshape(-1, width), first, np.zeros((patients, 0)))
    data = laid_out.tensors() | as_tensors({"label": label, "ridge": 0.0})

    rng = np.random.default_rng(0)
    weights = {  # jittered, so that a weight which starts at zero also shows in the losses
        name: (value + rng.normal(0, 0.01, value.shape)).astype(np.float32)
        for name, value in network.initial_weights(rng).items()
    }
    np.savez("weights.npz", **weights)
    rows = tf.range(inputs.CHECKED)[:, None]
    losses = network.loss(Layers(as_tensors(weights)), data, rows, tf.constant([0, 0]))

    sampler = Poisson(np.arange(patients + 1), batch / patients, patients)
    schedule = Schedule(max(1, examples // batch), inputs.LEARNING_RATE, momentum=0.0)
    mechanism = Mechanism(inputs.CLIP, inputs.NOISE)
    return Job(
        lambda: train(
            network, data, sampler, schedule, mechanism=mechanism, ledger=Ledger(public=False)
        ),
        schedule.steps * batch,
        answer=lambda _: losses.numpy().ravel(),
    )


def grid(fits: int, **sizes: Any) -> Job:
    """Several such fits, each with its own batches and noise, on threads as a study runs them."""
    one = job(**sizes)

    def run() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda _: one.run(), range(fits)))

    return one._replace(run=run, rows=fits * one.rows)
