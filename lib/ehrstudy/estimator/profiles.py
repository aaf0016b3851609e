"""Made-up patients who differ from a typical one in a single input, to show that input's effect."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from ehrprep.cohorts.design import Design, Inputs
from ehrprep.cohorts.outcomes import Truth

AGE, MALE, FIRST_VARIABLE = 0, 1, 2
"""Places in a profile, which holds the age, the sex, the scaled variables and then the codes."""
CURVE = special.ndtri(
    [0.025, 0.05, 0.1, 0.175, 0.25, 0.375, 0.5, 0.625, 0.75, 0.825, 0.9, 0.95, 0.975]
)
"""The normal scores at which an effect curve is drawn."""
_IS_TERM = np.isin(np.arange(len(CURVE)), [1, 4, 8, 11])  # percentiles 5, 25, 75 and 95


class Setting(NamedTuple):
    """One value of an input.

    Attributes:
        label: The value in words, or a level.
        cells: What the input's places in a profile then hold.
        number: The value in its own unit, if it is a point of a curve.
        is_term: Whether it is listed among the terms.
        share: That of the training patients who had it, or on a curve a value that is further out.
        units: For a slope, how many of the units in its label it lies from the reference.
    """

    label: str
    cells: Sequence[float] | np.ndarray
    number: float = np.nan
    is_term: bool = True
    share: float = np.nan
    units: float = np.nan


class Varied(NamedTuple):
    """An input's ``name``, its ``places`` in a profile, its ``reference`` and the ``others``."""

    name: str
    places: Sequence[int] | np.ndarray
    reference: Setting
    others: list[Setting]

    def among(self, measured: float) -> "Varied":
        """With its shares taken of all the patients, when only a share of them was ``measured``."""
        reference, *others = (
            it._replace(share=it.share * measured) for it in (self.reference, *self.others)
        )
        return self._replace(reference=reference, others=others)


def curve(
    name: str, place: int, numbers: np.ndarray, scaled: np.ndarray, shares: np.ndarray | None = None
) -> Varied:
    """A number at the points of `CURVE`, against the middle one.

    Given their ``shares``, the ``numbers`` are instead all the values that it takes. They are then
    compared with the commonest, or the lower of two.
    """
    is_term, middle = np.ones(len(numbers), bool), 0
    if shares is None:
        is_term, middle, shares = _IS_TERM, len(numbers) // 2, special.ndtr(-np.abs(CURVE))
    elif len(numbers) > 2:
        middle = int(np.argmax(shares))
    else:
        shares = np.full(len(numbers), shares.min())
    settings: dict[float, Setting] = {}
    for number, cell, listed, share in zip(numbers, scaled, is_term, shares, strict=True):
        if earlier := settings.get(number):  # rounding, or ties, gave two points one value
            listed, share = listed or earlier.is_term, max(share, earlier.share)
        settings[number] = Setting(f"{number:.10g}", [cell], number, bool(listed), share)
    reference = settings.pop(numbers[middle])
    return Varied(name, [place], reference, list(settings.values()))


def rounded(numbers: np.ndarray, spread: float) -> np.ndarray:
    """To the second significant digit of their ``spread``."""
    return np.round(numbers, 1 - int(np.floor(np.log10(max(spread, 1e-12))))) + 0.0


def stack(typical: np.ndarray, inputs: list[Varied]) -> tuple[np.ndarray, np.ndarray]:
    """The typical profile, and each input's at its settings; and each row's reference row."""
    profiles, reference = [typical], [0]
    for varied in inputs:
        reference += [len(profiles)] * (1 + len(varied.others))
        for setting in (varied.reference, *varied.others):
            profiles.append(typical.copy())
            profiles[-1][varied.places] = setting.cells
    return np.array(profiles, np.float32), np.array(reference)


def design(profiles: np.ndarray, variables: tuple[str, ...], codes: tuple[str, ...]) -> Design:
    """Profiles as rows with no outcome, whose values are all new. It leaves age and sex out."""
    count = len(profiles)
    values, present = np.split(profiles[:, FIRST_VARIABLE:], [len(variables)], axis=1)

    def read_inputs(rows: np.ndarray, history: bool) -> Inputs:
        return Inputs(values[rows], 0 * values[rows], sparse.csr_matrix(present[rows]))

    def no_patients() -> None:
        raise NotImplementedError("Profiles describe no patients.")

    return Design(
        variables=variables,
        codes=codes,
        kinds=(["lab"] * len(variables), ["diagnosis"] * len(codes)),
        patients=pd.DataFrame({"patient_id": np.arange(count)}),
        starts=np.arange(count + 1),
        scored=np.arange(count),
        truth=Truth(np.zeros(count, np.int32)),
        classes=(),
        elapsed=np.zeros(count, np.float32),
        known=no_patients,  # type: ignore[arg-type]
        read_inputs=read_inputs,
    )
