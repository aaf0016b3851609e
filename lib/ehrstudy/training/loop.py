"""Training from start to finish: draw batches and noise, run the steps, and account for them."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from ehrprep.arrays import ALIGNMENT, aligned
from ehrstudy.backend import tf
from ehrstudy.privacy import Ledger, Mechanism
from ehrstudy.privacy.ledger import child
from ehrstudy.training import optimisers
from ehrstudy.training.layers import Tensors
from ehrstudy.training.model import Model, Weights
from ehrstudy.training.optimisers import Schedule
from ehrstudy.training.sampling import Poisson, Rows, plan, rounded_up, standard_normal
from ehrstudy.training.step import Block, State, Step, runner

_WORK_FOR_TWO_CORES = 900_000  # units times weights in a step
_SHORT_FIT = 20_000_000  # steps times weights, under which a new graph costs more than it saves
_MOST_COPIED = 2**23  # numbers; with more, compiling is a small part of a fit
_LEAST_ROWS = 1024
_NUMBERS = (np.float32, np.float64, np.int32, np.int64)
_BLOCK_NUMBERS = 1_000_000  # noise and row numbers that are drawn at a time


@dataclass(frozen=True)
class Trained:
    """Weights, with the (step, validation loss) pairs that a monitor saw."""

    weights: Weights
    history: tuple[tuple[int, float], ...] = ()


def train(
    model: Model,
    data: Mapping[str, Any],
    sampler: Poisson | Rows,
    schedule: Schedule,
    *,
    seed: int = 0,
    start: Weights | None = None,
    mechanism: Mechanism | None = None,
    ledger: Ledger | None = None,
    monitor: Callable[[Weights], float] | None = None,
) -> Trained:
    """Minimise the units' mean loss plus the model's ridge penalty.

    With a `mechanism` this is DP-SGD: the `ledger` supplies the batches and the noise and is
    told of every step, empty ones too, and `seed` sets only the starting weights. Without
    one, a `monitor` may score the weights on validation patients, and the lowest score wins.
    `start` replaces some of the model's initial weights.
    """
    rng = np.random.default_rng(seed)
    initial = model.initial_weights(rng) | (start or {})
    names = sorted(initial)
    weights = tf.constant(np.concatenate([np.ravel(initial[name]) for name in names]), tf.float32)
    if mechanism is not None:
        if ledger is None or not isinstance(sampler, Poisson) or monitor is not None:
            raise ValueError(
                "A private fit needs a ledger and Poisson sampling, and cannot have a monitor: "
                "stopping early would read patients outside the accountant."
            )
        rng = ledger.charge_training(mechanism, sampler.rate, schedule.steps)
    size = weights.shape[0]
    shapes = {name: list(np.shape(initial[name])) for name in names}
    if isinstance(sampler, Rows) and schedule.steps * size < _SHORT_FIT:
        for name in names:
            if (axis := model.open_axis(name)) is not None:
                shapes[name][axis] = -1
    step = Step(
        model,
        tuple((name, tuple(shape)) for name, shape in shapes.items()),
        schedule.optimiser,
        averaged=bool(schedule.average),
        clipped=mechanism is not None,
        quantile=mechanism.quantile if mechanism else None,
        large=sampler.batch * size >= _WORK_FOR_TWO_CORES,
        single_rows=sampler.single_rows,
        whole_batch=sampler.batch if isinstance(sampler, Rows) else None,
    )
    sizes = [np.size(initial[name]) for name in names]
    ridges = [float(model.ridge(name, data)) for name in names]
    numbers = {
        "batch": sampler.batch,
        "row_divisor": sampler.row_divisor,
        "momentum": schedule.momentum,
        "ridge": np.repeat(ridges, sizes),
        **(mechanism.settings() if mechanism else {}),
    }
    settings = {name: tf.constant(value, tf.float32) for name, value in numbers.items()}
    settings["sizes"] = tf.constant(sizes, tf.int32)
    slots = optimisers.initial_slots(schedule.optimiser, weights)
    clip = tf.constant(mechanism.clip if mechanism else 0, tf.float32)
    state = State(weights, slots, weights if schedule.average else weights[:0], clip)
    tensors = as_tensors(data)
    if step.compiled:
        tensors = {name: _lengthened(tensor) for name, tensor in tensors.items()}

    width = size + 1 if mechanism else 0
    longest = max(1, int(_BLOCK_NUMBERS // (width + 8 * sampler.batch)))
    between_checks = math.ceil(schedule.steps / schedule.checks) if monitor else schedule.steps
    best, history, done, run = None, [], 0, None
    bar = tqdm(None, "Training", schedule.steps, leave=False, delay=2, disable=None)
    for block in _ahead(_blocks(step, sampler, schedule, rng, width, longest, between_checks)):
        run = run or runner(step, state, tensors, settings, block)
        state = run(state, tensors, settings, block)
        done += int(block.steps)
        bar.update(int(block.steps))
        if monitor and (done % between_checks == 0 or done == schedule.steps):
            history.append((done, float(monitor(_result(step, state, settings)))))
            if history[-1][1] <= np.nanmin([np.inf, *(loss for _, loss in history)]):
                best = _result(step, state, settings)
    bar.close()
    result = best or _result(step, state, settings)
    if not all(np.isfinite(value).all() for value in result.values()):
        raise FloatingPointError("Training diverged. Lower the learning rate.")
    return Trained(result, tuple(history))


def as_tensors(data: Mapping[str, Any]) -> Tensors:
    """Arrays and numbers as tensors, with floats as float32."""
    tensors = {name: _tensor(value) for name, value in data.items()}
    return {k: tf.cast(v, tf.float32) if v.dtype.is_floating else v for k, v in tensors.items()}


def _tensor(value: Any) -> tf.Tensor:
    """A large array stays in memory from NumPy, whose huge pages make it quicker to read at
    random. It is copied only if it is not aligned."""
    if not isinstance(value, np.ndarray) or value.nbytes < 2**21 or value.dtype not in _NUMBERS:
        return tf.convert_to_tensor(value)
    if value.ctypes.data % ALIGNMENT or not value.flags.carray:
        given, value = value, aligned(value.shape, value.dtype)
        value[...] = given
    return tf.experimental.dlpack.from_dlpack(value.__dlpack__())


def _lengthened(tensor: tf.Tensor) -> tf.Tensor:
    """With rows of zeros added, so that cohorts of like size share a compiled step."""
    if not tensor.shape.rank or tensor.shape.num_elements() > _MOST_COPIED:
        return tensor
    rows = tensor.shape[0]
    more = max(rounded_up(rows), _LEAST_ROWS) - rows
    return tf.concat([tensor, tf.zeros([more, *tensor.shape[1:]], tensor.dtype)], 0)


def _result(step: Step, state: State, settings: Tensors) -> Weights:
    vector = state.mean if step.averaged else state.weights
    return {name: value.numpy() for name, value in step.shaped(vector, settings).items()}


def _blocks(
    step: Step,
    sampler: Poisson | Rows,
    schedule: Schedule,
    rng: np.random.Generator,
    width: int,
    longest: int,
    between_checks: int,
) -> Iterator[Block]:
    """The schedule in blocks of one shape, none of which runs past a check."""
    table = schedule.table()
    size = min(longest, between_checks)
    chunk = step.fixed_chunk or step.model.chunk
    room = int(1.25 * size * sampler.batch)
    noise = child(rng)  # the same for any cohort size
    done = 0
    while done < schedule.steps:
        steps = min(size, between_checks - done % between_checks, schedule.steps - done)
        block = Block(
            plan(sampler.draw(rng, steps), size, chunk, step.fixed_chunk is not None, room),
            np.int32(steps),
            np.resize(table[done : done + steps], (rounded_up(size), 2)),
            np.resize(rng.integers(2**31, size=size, dtype=np.int32), rounded_up(size)),
            standard_normal(noise, size, width, rounded_up(size)),
        )
        yield tf.nest.map_structure(_tensor, block)
        done += steps


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Draw the next block while TensorFlow runs the present one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block
