"""A recurrence as two short loops, forward and back, which XLA compiles quickly and well.

TensorFlow's own gradient of a loop stores every intermediate of every step. This one stores each
step's state and dense layer, and differentiates the cell afresh from them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ehrstudy.backend import tf

Cell = Callable[..., tf.Tensor]
"""`cell(state, dense, *inputs)` gives the next state, and calls `dense` exactly once."""


def run(
    cell: Cell, weight: tf.Tensor, series: Sequence[tf.Tensor], probe: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The last state, from zero, and what the dense layer read at each step.

    `series` and `probe` are (sequences, steps, width). The values of `probe` are not read: its
    gradient is that of the dense layer's outputs.
    """
    steps, (width, _) = probe.shape[1], weight.shape

    @tf.custom_gradient
    def both(weight: tf.Tensor, probe: tf.Tensor, *series: tf.Tensor) -> Any:
        def forward(step: tf.Tensor, state: tf.Tensor) -> Any:
            seen: list[tf.Tensor] = []

            def dense(inputs: tf.Tensor) -> tf.Tensor:
                seen.extend([inputs, inputs @ weight])
                return seen[-1]

            following = cell(state, dense, *_at(series, step))
            if len(seen) != 2:
                raise ValueError("A recurrent cell must call `dense` exactly once.")
            return following, (state, *seen)

        start = tf.zeros((probe.shape[0] or tf.shape(probe)[0], width))
        last, (states, read, products) = _loop(forward, start, steps, [width, *weight.shape])
        read = _by_sequence(read)

        def gradients(of_last: tf.Tensor, _: Any) -> Any:
            transposed = tf.transpose(weight)

            def backward(step: tf.Tensor, of_next: tf.Tensor) -> Any:
                product = tf.gather(products, step)
                given, seen = [tf.gather(states, step), *_at(series, step)], []

                def dense(inputs: tf.Tensor) -> tf.Tensor:
                    seen.append(inputs)
                    return product

                with tf.GradientTape(persistent=True) as tape:
                    tape.watch([product, *given])
                    following = cell(given[0], dense, *given[1:])
                of_product = tape.gradient(following, product, of_next)
                found = tape.gradient([following, *seen], given, [of_next, of_product @ transposed])
                return found[0], (of_product, *found[1:])

            widths = [x.shape[2] for x in (probe, *series)]
            found = [_by_sequence(x) for x in _loop(backward, of_last, steps, widths, True)[1]]
            return tf.tensordot(read, found[0], [[0, 1], [0, 1]]), *found

        return (last, read), gradients

    return both(weight, probe, *series)


def _loop(
    body: Callable[..., Any], carried: tf.Tensor, steps: int, widths: list[int], back: bool = False
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Run `body(step, carried)`, and stack the outputs that it returns beside what it carries."""

    def advance(done: tf.Tensor, carried: tf.Tensor, stacks: list[Any]) -> Any:
        step = steps - 1 - done if back else done
        following, outputs = body(step, carried)
        stacks = [stack.write(step, x) for stack, x in zip(stacks, outputs, strict=True)]
        return done + 1, tf.ensure_shape(following, carried.shape), stacks

    empty = [tf.TensorArray(tf.float32, steps, element_shape=(carried.shape[0], w)) for w in widths]
    _, last, stacks = tf.while_loop(lambda done, *_: done < steps, advance, (0, carried, empty))
    return last, [stack.stack() for stack in stacks]


def _at(series: Sequence[tf.Tensor], step: tf.Tensor) -> list[tf.Tensor]:
    return [tf.gather(x, step, axis=1) for x in series]


def _by_sequence(by_step: tf.Tensor) -> tf.Tensor:
    return tf.transpose(by_step, (1, 0, 2))
