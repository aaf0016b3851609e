"""The training step as a TensorFlow graph: sum gradients by chunk, add noise, update."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ehrstudy.backend import TRACING, start_xla, tf
from ehrstudy.training import optimisers
from ehrstudy.training.layers import Layers, Tensors, clipped_sum, gradient_sum
from ehrstudy.training.model import Model
from ehrstudy.training.sampling import Chunks


class State(NamedTuple):
    """All that changes from one step to the next.

    All weights lie end to end in one vector. Each further tensor would cost the loop and XLA a few
    microseconds a step, and XLA updates a vector three times as fast as a narrow matrix.
    """

    weights: tf.Tensor
    slots: tuple[tf.Tensor, ...]
    mean: tf.Tensor  # empty, unless the iterates are averaged
    clip: tf.Tensor


class Block(NamedTuple):
    """What a run of steps needs: batches, and a row a step of schedule, seeds and normal draws."""

    plan: Chunks
    steps: Any
    schedule: Any
    seeds: Any
    draws: Any


@dataclass(frozen=True)
class Step:
    """The choices that shape the graph. Numbers that do not are passed as `settings`."""

    model: Model
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # with -1 for an open axis
    optimiser: optimisers.Optimiser
    averaged: bool
    clipped: bool
    quantile: float | None  # of the gradient norms, where the clip norm tracks one
    large: bool  # whether a step has enough work to be worth a second core
    single_rows: bool
    whole_batch: int | None  # the batch size, where every step is one chunk of that size

    @property
    def compiled(self) -> bool:
        """Whether the chunks run under XLA, which needs shapes that never change."""
        return self.model.compiled_chunk is not None and self.single_rows

    @property
    def halved(self) -> bool:
        """Whether each step is two compiled halves side by side, as XLA's loops use one core."""
        return self.compiled and self.large and not self.whole_batch

    @property
    def fixed_chunk(self) -> int | None:
        """The number of units in every chunk, where that is a constant."""
        return self.whole_batch or (self.model.compiled_chunk if self.compiled else None)

    @property
    def is_open(self) -> bool:
        """Whether the graph serves any number of inputs."""
        return any(-1 in shape for _, shape in self.shapes)

    def shaped(self, vector: tf.Tensor, settings: Tensors) -> Tensors:
        """Weights in the shapes that the model gave them."""
        sizes = settings["sizes"] if self.is_open else [math.prod(it) for _, it in self.shapes]
        parts = tf.split(vector, sizes)
        return {
            name: tf.reshape(part, shape)
            for (name, shape), part in zip(self.shapes, parts, strict=True)
        }

    def chunk(
        self,
        weights: Tensors,
        clip: tf.Tensor,
        data: Tensors,
        settings: Tensors,
        plan: Chunks,
        index: Any,
        seed: Any,
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """One chunk's gradient sum, and half its excess of unclipped units over clipped ones."""
        begin, end = (tf.gather(plan.chunks, index + i) for i in (0, 1))
        units = self.fixed_chunk or end - begin
        place = begin + tf.range(units)
        last = tf.minimum(place, end - 1)
        first, count = tf.gather(plan.first, last), tf.gather(plan.length, last)
        within = tf.range(1 if self.single_rows else tf.reduce_max(count))[None]
        rows = first[:, None] + tf.minimum(within, count[:, None] - 1)
        real = (within < count[:, None]) & (place < end)[:, None]

        def loss(layers: Layers) -> tf.Tensor:
            losses = self.model.loss(layers, data, rows, tf.stack([seed, index]))
            return tf.where(real, losses, 0.0) / settings["row_divisor"]

        if self.clipped:
            sums, norms = clipped_sum(loss, weights, units, clip)
            vote = tf.where(norms <= clip, 0.5, -0.5)
            votes = tf.reduce_sum(tf.where(place < end, vote, 0.0))
        else:
            sums, votes = gradient_sum(loss, weights), tf.constant(0.0)
        return [tf.reshape(sums[name], [-1]) for name in weights], votes

    def batch(
        self, state: State, data: Tensors, settings: Tensors, block: Block, step: Any
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The sums of a step's chunks, in one share for each core that XLA is to use."""
        begin, end = (tf.gather(block.plan.steps, step + i) for i in (0, 1))
        seed = tf.gather(block.seeds, step)

        def run(begin: Any, end: Any) -> tuple[tf.Tensor, tf.Tensor]:
            weights = self.shaped(state.weights, settings)

            def chunk(index: Any) -> tuple[list[tf.Tensor], tf.Tensor]:
                return self.chunk(weights, state.clip, data, settings, block.plan, index, seed)

            def add(index: Any, sums: Any) -> tuple[Any, Any]:
                return index + 1, tf.nest.map_structure(tf.add, sums, chunk(index))

            if self.whole_batch:
                parts, votes = chunk(begin)
            else:
                start = begin, ([tf.zeros(math.prod(shape)) for _, shape in self.shapes], 0.0)
                _, (parts, votes) = tf.while_loop(
                    lambda i, _: i < end, add, start, parallel_iterations=2
                )
            return tf.concat(parts, 0), votes

        if not self.halved:
            return [run(begin, end)]
        half = tf.function(run, jit_compile=True, autograph=False)
        middle = (begin + end) // 2
        return [half(begin, middle), half(middle, end)]

    def apply(
        self,
        state: State,
        settings: Tensors,
        shares: list[tuple[tf.Tensor, tf.Tensor]],
        schedule: tf.Tensor,
        draws: tf.Tensor,
    ) -> State:
        """Add noise to a step's sum, then the penalty's gradient, and move the weights."""
        total, votes = (tf.add_n(list(side)) for side in zip(*shares, strict=True))
        clip = state.clip
        if self.clipped:
            from ehrstudy.privacy import tf_privacy

            normal, spare = tf.split(draws, [total.shape[0], 1])
            total, _ = tf_privacy.noisy_sum(total, clip, settings["noise"], normal)
            if self.quantile is not None:
                clip = tf_privacy.adapted_clip(
                    clip,
                    votes,
                    self.quantile,
                    settings["vote_noise"],
                    settings["batch"],
                    spare,
                )
        gradient = total * (1 / settings["batch"]) + settings["ridge"] * state.weights
        weights, slots = optimisers.update(
            self.optimiser, state.weights, gradient, state.slots, schedule[0], settings["momentum"]
        )
        mean = state.mean
        if self.averaged:
            mean += schedule[1] * (weights - mean)
        return State(weights, slots, mean, clip)


def runner(step: Step, state: State, data: Tensors, settings: Tensors, block: Block) -> Any:
    """The graph that runs a block of steps, traced once for cohorts and batches of any size."""

    def specs(tensors: Any, unknown: int) -> Any:
        """With so many of the leading axes of any length."""

        def spec(tensor: tf.Tensor) -> tf.TensorSpec:
            shape = [None if axis < unknown else size for axis, size in enumerate(tensor.shape)]
            return tf.TensorSpec(shape, tensor.dtype)

        return tf.nest.map_structure(spec, tensors)

    more = int(step.is_open)
    of_settings = specs(settings, more) | {"sizes": specs(settings["sizes"], 0)}
    signature = specs(state, more), specs(data, 1 + more), of_settings, specs(block, 1)
    with TRACING:
        return _graph(step).get_concrete_function(*signature)


@lru_cache(maxsize=64)
def _graph(step: Step) -> Any:
    apply = step.apply
    if not step.is_open:
        start_xla()
        apply = tf.function(apply, jit_compile=True, autograph=False)

    def run(state: State, data: Tensors, settings: Tensors, block: Block) -> State:
        def advance(index: Any, state: State) -> tuple[Any, State]:
            shares = step.batch(state, data, settings, block, index)
            schedule, draws = tf.gather(block.schedule, index), tf.gather(block.draws, index)
            return index + 1, apply(state, settings, shares, schedule, draws)

        # The next steps' rows, which need no weights, are gathered while this one's are used.
        start = (tf.constant(0), state)
        return tf.while_loop(lambda i, _: i < block.steps, advance, start, parallel_iterations=3)[1]

    return tf.function(run, jit_compile=step.compiled and not step.halved, autograph=False)
