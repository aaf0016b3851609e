"""A fit's random draws: which rows each step reads, in which chunks, and its noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_PAIRS = 2**13  # normal draws are made in pieces that stay in cache


class Batches(NamedTuple):
    """The units of several steps, in step order. A unit is `length` rows from row `first`."""

    step: np.ndarray
    first: np.ndarray
    length: np.ndarray


@dataclass(frozen=True, eq=False)
class Poisson:
    """Takes each patient into each step independently, which is what the accountant assumes.

    Patient `i` owns rows `starts[i]` to `starts[i + 1]`, whose losses are summed and divided by
    the constant `row_divisor`. The step's sum is divided by the expected batch size,
    `rate * size`. In a private fit `size` is a declared or noisy cohort size. Patients outside
    the mask `keep` are drawn and then left out, so that everyone else's batches stay the same.
    """

    starts: np.ndarray
    rate: float
    size: float
    row_divisor: float = 1.0
    keep: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise ValueError(f"The sampling rate must be above 0 and at most 1, not {self.rate}.")

    @property
    def batch(self) -> float:
        """The expected number of patients in a step."""
        return self.rate * self.size

    @property
    def single_rows(self) -> bool:
        """Whether no patient has more than one row."""
        return bool(np.diff(self.starts).max(initial=0) <= 1)

    def draw(self, rng: np.random.Generator, steps: int) -> Batches:
        """Walk over steps times patients in geometric jumps, at a cost that follows the batches."""
        patients = len(self.starts) - 1
        cells = steps * patients
        picks = np.array([-1])
        while picks[-1] < cells:
            jumps = rng.geometric(self.rate, int(1.05 * self.rate * cells) + 16)
            picks = np.concatenate([picks, picks[-1] + np.cumsum(jumps)])
        step, patient = np.divmod(picks[1 : np.searchsorted(picks, cells)], max(patients, 1))
        first = self.starts[patient]
        count = self.starts[patient + 1] - first
        used = count > 0 if self.keep is None else (count > 0) & self.keep[patient]
        return Batches(step[used], first[used], count[used])


@dataclass(frozen=True, eq=False)
class Rows:
    """Draws `batch` of `n` rows with replacement, each a unit. It gives no privacy."""

    n: int
    batch: int
    probabilities: np.ndarray | None = None
    row_divisor = 1.0
    single_rows = True

    def draw(self, rng: np.random.Generator, steps: int) -> Batches:
        """The batches of the next `steps` steps."""
        first = rng.choice(self.n, steps * self.batch, p=self.probabilities)
        return Batches(np.repeat(np.arange(steps), self.batch), first, np.ones_like(first))


class Chunks(NamedTuple):
    """Batches cut into chunks. Chunk `c` holds units `chunks[c]` to `chunks[c + 1]`, and step
    `s` holds chunks `steps[s]` to `steps[s + 1]`."""

    first: np.ndarray
    length: np.ndarray
    chunks: np.ndarray
    steps: np.ndarray


def rounded_up(length: int) -> int:
    """The next power of two. XLA compiles a step anew for each length of each of its arrays."""
    return 1 << max(length - 1, 0).bit_length()


def plan(batches: Batches, steps: int, chunk: int, exact: bool, room: int = 0) -> Chunks:
    """Cut each step into chunks of about `chunk` rows, never dividing a patient.

    With `exact`, every chunk but a step's last has exactly `chunk` rows. Otherwise a step is cut
    evenly, into an even number of chunks so that two cores finish together. The arrays have
    `room` for at least that many units.
    """
    step, first, count = batches
    if count.max(initial=0) > 1:  # patients of like length share a chunk, to pad less
        order = np.lexsort((count, step))
        first, count = first[order], count[order]
    totals = np.bincount(step, count, steps).astype(np.int64)
    before = np.cumsum(count) - count - (np.cumsum(totals) - totals)[step]
    pieces = 2 * -(-totals // (2 * chunk))
    piece = before // chunk if exact else before * pieces[step] // totals[step]
    opens = np.flatnonzero(np.diff(step, prepend=-1) | np.diff(piece, prepend=-1))
    arrays = first, count, np.append(opens, len(step))
    length = rounded_up(max(len(step), room) + chunk + 1)  # a chunk may read past the end
    padded = [np.pad(array, (0, length - len(array))).astype(np.int32) for array in arrays]
    bounds = np.searchsorted(step[opens], np.arange(rounded_up(steps) + 1)).astype(np.int32)
    return Chunks(padded[0], padded[1], padded[2], bounds)


def standard_normal(rng: np.random.Generator, rows: int, width: int, room: int = 0) -> np.ndarray:
    """Float32 normal draws by the Box-Muller transform, which is faster than NumPy's own.

    Radii come from 32 random bits and reach 6.7 deviations. TensorFlow's reach 5.7. The array has
    ``room`` for at least that many rows, of which those past ``rows`` are not to be read.
    """
    room = max(room, rows)
    draws = np.empty((-(-room * width // (2 * _PAIRS)), 2, _PAIRS), np.float32)
    for piece in draws[: -(-rows * width // (2 * _PAIRS))]:
        bits = rng.bit_generator.random_raw(_PAIRS).view(np.uint32).reshape(2, -1)
        uniform = (bits.astype(np.float32) + np.float32(0.5)) * np.float32(2.0**-32)
        angle = np.float32(2 * np.pi) * uniform[1]
        np.cos(angle, out=piece[0])
        np.sin(angle, out=piece[1])
        piece *= np.sqrt(-2 * np.log(uniform[0]))
    return draws.reshape(-1)[: room * width].reshape(room, width)
