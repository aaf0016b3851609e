"""DP-SGD with jax_privacy: many steps under one compiled `lax.scan`."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jax_privacy import clipped_grad, noise_addition

from benchmarks import inputs
from benchmarks.peers import networks
from benchmarks.worker import Job

# On small chunks, XLA's YNNPACK kernels can lose tenfold to their own thread pool.
_KERNELS = {
    "default": {},
    "one_thread": {"PJRT_NPROC": "1"},
    "no_ynnpack": {"XLA_FLAGS": "--xla_cpu_experimental_ynn_fusion_type="},
}


def _scan(step: Callable[..., Any], state: jax.Array, *series: jax.Array) -> jax.Array:
    by_hour = [jnp.moveaxis(x, 1, 0) for x in series]
    return jax.lax.scan(lambda state, xs: (step(state, *xs), None), state, by_hour)[0]


def job(
    model: str,
    batch: int,
    patients: int,
    examples: int,
    chunk: int,
    devices: int,
    generator: str,
    gather: str,
    kernels: str,
    scan: bool = False,
    fits: int = 1,
) -> Job:
    """Clip `chunk` examples at a time, with the batch shared among `devices` CPU devices.

    Rows are gathered for the whole "batch", or for each "chunk" so that they stay in cache.
    Several `fits` run under `vmap`, each with its own batches and noise, shared among the devices.
    """
    os.environ.update(_KERNELS[kernels])
    jax.config.update("jax_num_cpu_devices", devices)
    mesh, everywhere = Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec()
    shaped = networks.starting_layers()
    # Weights are kept without axes of length 1, on which XLA's clipping is ten times slower.
    hours, label, start = jax.device_put(
        (*inputs.windows(model, patients), jax.tree.map(np.squeeze, shaped)),
        jax.NamedSharding(mesh, everywhere),
    )
    networks.check_size(jax.tree.leaves(start))
    ops = networks.Ops(
        *(jnp.split, jnp.concatenate, lambda x, axis: jnp.unstack(x, axis=axis)),
        *(jnp.max, jnp.exp, jnp.tanh, jax.nn.sigmoid, jax.nn.relu),
        scan=_scan if scan else None,
    )

    def losses(layers: Any, hours: jax.Array, label: jax.Array) -> jax.Array:
        layers = jax.tree.map(lambda x, like: x.reshape(like.shape), layers, shaped)
        logits = networks.logits(model, ops, networks.affine(layers), hours)
        if logits.shape[1] == 1:
            return optax.sigmoid_binary_cross_entropy(logits[:, 0], label)
        return optax.softmax_cross_entropy_with_integer_labels(logits, label)

    def clipped_sum(layers: Any, rows: jax.Array, hours: jax.Array, label: jax.Array) -> Any:
        def read(rows: jax.Array) -> tuple[jax.Array, ...]:
            return tuple(x.at[rows].get(mode="promise_in_bounds") for x in (hours, label))

        early = gather == "batch"
        gradient = clipped_grad(
            lambda layers, part: losses(layers, *(part if early else read(part))).sum(),
            l2_clip_norm=inputs.CLIP,
            microbatch_size=chunk if chunk < len(rows) else None,
            nan_safe=False,
        )
        return gradient(layers, read(rows) if early else rows)

    shared_sum = jax.shard_map(
        lambda *arguments: jax.lax.psum(clipped_sum(*arguments), "batch"),
        mesh=mesh,
        in_specs=(everywhere, PartitionSpec("batch"), everywhere, everywhere),
        out_specs=everywhere,
        check_vma=False,
    )
    summed = shared_sum if devices > 1 and fits == 1 else clipped_sum

    def fit(layers: Any, key: Any, batches: jax.Array, hours: jax.Array, label: jax.Array) -> Any:
        privatizer = noise_addition.gaussian_privatizer(
            stddev=inputs.CLIP * inputs.NOISE, prng_key=key
        )

        def step(state: Any, rows: jax.Array) -> Any:
            layers, noise = state
            total = summed(layers, rows, hours, label)
            total, noise = privatizer.update(total, noise)
            return (optax.tree.add_scale(layers, -inputs.LEARNING_RATE / batch, total), noise), None

        return jax.lax.scan(step, (layers, privatizer.init(layers)), batches)[0][0]

    keys, each_fit = jax.random.key(0, impl=generator), PartitionSpec("batch")
    if fits > 1:
        keys = jax.random.split(keys, fits)
        fit = jax.shard_map(
            jax.vmap(fit, (None, 0, 0, None, None)),
            mesh=mesh,
            in_specs=(everywhere, each_fit, each_fit, everywhere, everywhere),
            out_specs=each_fit,
            check_vma=False,
        )
    compiled = jax.jit(fit)
    rng, steps = np.random.default_rng(0), max(1, examples // 4 // batch)

    def run() -> None:
        batches = rng.integers(patients, size=(*keys.shape, steps, batch), dtype=np.int32)
        jax.block_until_ready(compiled(start, keys, batches, hours, label))

    checked = np.asarray(jax.jit(losses)(start, hours[: inputs.CHECKED], label[: inputs.CHECKED]))
    return Job(run, fits * steps * batch, answer=lambda _: checked)
