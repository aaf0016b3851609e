"""``DEFAULT`` after training: its last layer is solved exactly, and its gaps are integrated out."""

from collections.abc import Iterator

import numpy as np

from ehrstudy.survival import gaps, inputs, last_layer
from ehrstudy.survival.inputs import Seen
from ehrstudy.survival.last_layer import Encoded, Outcomes, Weights, part
from ehrstudy.survival.stepped import OfRates, Stepped

_SOLVED, _HIDDEN = 60_000, 4000  # rows for the last layer, at most, and for learning to fill gaps
_ROWS, _DRAWN_ROWS = 4096, 256  # predicted at a time


class Refined(Stepped):
    """Its `risk_interval` is over the posterior of the weights."""

    def solve(self, ended: Outcomes, levels: list[int], rng: np.random.Generator) -> Weights:
        """The further weights, given what became of the rows.

        ``levels`` counts those of each of a table's categories.
        """
        most = min(max(2 * round(ended.weight.sum()), _SOLVED // 6), _SOLVED)
        kept, weight = inputs.thinned(ended.weight, most, rng, inputs.worth(ended.happened))
        ended = Outcomes(*(each[kept] for each in ended))._replace(weight=weight)
        seen, columns = self.seen.at(kept), np.repeat(np.arange(len(levels)), levels)
        whole = seen.at(rng.choice(len(kept), _HIDDEN, p=weight / weight.sum()))
        hidden = whole.hiding(1 / 3, rng, codes=bool(levels))
        filling = gaps.learn(whole, hidden, self.encoded(hidden)[1], columns, gaps.usual(seen))
        columns = columns if levels else np.arange(seen.codes.shape[1])
        last = last_layer.fit(self._read(seen, filling), ended, columns, rng)
        found = {"gaps": filling, "last": last}
        return {f"{name}.{key}": each for name in found for key, each in found[name].items()}

    def values(self) -> np.ndarray:
        centre, spread = self.weights["scale"]
        return centre + spread * self._read(self.seen, part(self.weights, "gaps")).guesses

    def _read(self, seen: Seen, filling: Weights) -> Encoded:
        scores, latents = self.encoded(seen)
        return Encoded(seen, scores, gaps.guesses(filling, latents)[:, : seen.values.shape[1]])

    def _averaged(self, of: OfRates, draws: bool = False) -> Iterator[np.ndarray]:
        last, filling = part(self.weights, "last"), part(self.weights, "gaps")

        def value(seen: Seen, rows: np.ndarray) -> np.ndarray:
            logs = last_layer.log_hazards(last, self._read(seen, filling), draws)
            return of(np.exp(logs.clip(-60, 30))[..., :: 1 - 2 * self.cause, :], rows)

        for begin in range(0, len(self.seen.age), size := _DRAWN_ROWS if draws else _ROWS):
            seen = self.seen.at(slice(begin, begin + size))
            found = value(seen, begin + np.arange(len(seen.age)))
            unusual = np.flatnonzero(gaps.unusual(filling, seen))
            for rows in np.split(unusual, range(0, len(unusual), size // 8))[1:]:
                some = seen.at(rows)
                completed = gaps.completed(filling, some, self.encoded(some)[1])
                each = value(completed, begin + rows.repeat(gaps.COMPLETIONS))
                found[:, rows] = each.reshape(len(each), len(rows), gaps.COMPLETIONS, -1).mean(2)
            yield found
