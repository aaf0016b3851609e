"""The posterior of each row's latents, on which the deep model's predictions rest."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ehrstudy.backend import tf
from ehrstudy.survival import calibration
from ehrstudy.survival.covariates import Covariates
from ehrstudy.survival.deep import generative
from ehrstudy.survival.deep.bound import Bound
from ehrstudy.survival.deep.generative import Posterior
from ehrstudy.survival.predictive import Predictive
from ehrstudy.training import Layers, as_tensors

_ENCODED_ROWS = 4096  # at a time, to bound the memory
_OPTIMISED_ROWS = 512  # at a time; fewer, because a short piece is padded to this size


class LatentPredictive(Predictive):
    """A predictive distribution that has latents."""

    def values(self) -> np.ndarray:
        """The expected scaled value of every variable, measured or not, shape (rows, variables)."""
        modes = generative.affine(self._layers, "values", tf.constant(self.q.mean)).numpy()
        return modes[:, 0, 1:-1]  # between age and sex

    @cached_property
    def q(self) -> Posterior:
        """The posterior of the lowest latents, each part of shape (rows, 1, K)."""
        pieces = [self._lowest(parts) for parts in self._posteriors(self.covariates)]
        return Posterior(*np.concatenate(pieces, axis=1))

    def _posteriors(self, covariates: Covariates) -> Iterator[list[Posterior]]:
        """For a few rows at a time, their posterior in the encoder's parts."""
        model = Bound.of(self.config, covariates.values.shape[1], len(self.weights["codes"]))
        is_optimised = self.config.encoder is None
        size = _OPTIMISED_ROWS if is_optimised else _ENCODED_ROWS
        for begin in range(0, len(covariates.age), size):
            piece = covariates.at(slice(begin, begin + size))
            count = len(piece.age)
            # A short piece is filled up, so that one compiled optimiser serves them all.
            rows = np.minimum(np.arange(size if is_optimised else count, dtype=np.int32), count - 1)
            data = as_tensors(piece.arrays()) | self._layers.weights
            parts = model.posterior(self._layers, data, rows[:, None])
            yield [Posterior(*(side[:count] for side in part)) for part in parts]

    def _lowest(self, parts: list[Posterior]) -> Posterior:
        """The lowest layer's latents, averaged over the ensemble members."""
        q = Posterior.joined([parts[0].pooled(self.config.members), *parts[1:]])
        return Posterior(*(side[..., : self.config.latents] for side in q))

    @cached_property
    def _layers(self) -> Layers:
        arrays = self.weights.items()
        return Layers({name: array for name, array in arrays if array.dtype == np.float32})

    def _later_log_ratios(self) -> np.ndarray | None:
        """What calibration at later visits adds to each row's two log hazards, if it was done."""
        if "levels" not in self.weights:
            return None
        return calibration.log_ratio_at(self.covariates.elapsed, self.weights["levels"])
