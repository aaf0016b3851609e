"""An encoder turns a cohort into a design. It is the only part of a model that sees a cohort."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort
from ehrprep.cohorts.design import Design, Names
from ehrprep.cohorts.predictors import Predictor
from ehrprep.cohorts.reading import Reading
from ehrprep.question import Question
from ehrstudy.estimator.population import Population
from ehrstudy.estimator.profiles import Varied
from ehrstudy.privacy.sums import Sums


@dataclass(frozen=True)
class Needs:
    """What a model asks of its encoder.

    Attributes:
        reads: ``rows`` for a model of times. A classifier reads ``windows``; or ``hours``, if it
            can use the hours before an index event.
        keeps: Which inputs: ``all``; those that are ``present`` in the training rows; those that
            are ``declared`` beforehand; or the named variables and codes, on the catalogue's scale.
        private: Whether the model is, so that what it knows of its inputs has noise added.
        most: Of records, the most variables to keep, and the most codes.
        linear: Whether a table's numbers must only be standardised, and not transformed.
        sample: Describe the population from about so many patients, and not from all.
        thin: Whether a private fit may keep only as many of a long table's patients as a linear
            model has use for.
    """

    reads: Literal["rows", "windows", "hours"] = "rows"
    keeps: Literal["all", "present", "declared"] | Names = "all"
    private: bool = False
    most: int | None = None
    linear: bool = False
    sample: int | None = None
    thin: bool = False

    def described(self, first_rows: np.ndarray) -> np.ndarray:
        """Those of the patients' first rows from which the population is described."""
        return first_rows[:: 1 + len(first_rows) // self.sample] if self.sample else first_rows


class Explained(NamedTuple):
    """The inputs among which a risk is shared out, and which of them each array belongs to.

    Attributes:
        inputs: Their names, as the user knows them.
        of_timing: The input of the age, of the sex and of the years at risk.
        of_codes: The input of each code. A variable is an input of its own.
        typical_codes: A mask of the codes that a typical patient has.
    """

    inputs: list[str]
    of_timing: list[str]
    of_codes: list[str]
    typical_codes: np.ndarray


@dataclass(eq=False)
class Encoder(ABC):
    """It owns the inputs' names and scaling, the warnings on new data, and the clinical units.

    Attributes:
        variables, codes: The names of the numeric inputs, and of those that are present or absent.
        scale: (2, variables) a centre and a spread that apply after the catalogue's, if any.
        columns: How each of a table's predictors is read. Empty for records.
        reading: What was understood of the training table, if it was one.
        static_names: For a classifier, the inputs beside the hours.
        length: For a classifier, the hours in a window.
        descriptions: What the records' own dictionaries call the inputs outside the catalogue.
    """

    needs: Needs
    variables: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    scale: np.ndarray | None = None
    columns: tuple[Predictor, ...] = ()
    reading: Reading | None = None
    static_names: tuple[str, ...] = ()
    length: int = 1
    descriptions: dict[str, str] = field(default_factory=dict)
    has_age_and_sex: ClassVar[bool]  # whether its designs single them out

    @abstractmethod
    def fit_transform(self, cohort: Any, sums: Sums) -> tuple[Cohort, Design]:
        """Learn the inputs from the training patients, through ``sums`` alone if they are private.

        Returns:
            The cohort as it was understood, which may have gained horizons; and its design.
        """

    @abstractmethod
    def transform(self, cohort: Any, horizon: float | None) -> Design:
        """The design of new patients. ``horizon`` is the model's main one."""

    @abstractmethod
    def cohort_of(
        self, X: Any, own: Question, asked: Question | None, exact: bool, **options: Any
    ) -> Cohort:
        """New data as a cohort, with outcomes if they are ``asked`` for.

        ``own`` is the model's question. Unless the reading is ``exact``, no one patient causes an
        error or a warning, as a private evaluation needs.
        """

    @abstractmethod
    def check(self, cohort: Any, design: Design, population: Population) -> list[str]:
        """Remarks on how new patients differ from the model's ``population``.

        Raises:
            DataError: If they differ too much to be scored.
        """

    @abstractmethod
    def warn(self, given: Any, cohort: Any, design: Design, population: Population) -> None:
        """Warn of what is unusual in the data that were ``given`` to predict for."""

    @abstractmethod
    def identities(self, cohort: Any, named: bool) -> pd.DataFrame:
        """Columns that are the same for a row in any cohort; if ``named``, with its patient."""

    @abstractmethod
    def explained(self, population: Population) -> Explained:
        """How to share a risk out among the inputs."""

    @abstractmethod
    def imputed(self, cohort: Any, design: Design, guesses: np.ndarray) -> np.ndarray:
        """The variables of the scored rows in their own units, with ``guesses`` where missing.

        The guesses have shape (rows, variables), and are on the design's scale.
        """

    @abstractmethod
    def varied(self, population: Population) -> tuple[np.ndarray, list[Varied]]:
        """A typical patient's profile, and the values at which to show each input's effect."""

    @abstractmethod
    def design_of(self, stacked: np.ndarray) -> Design:
        """The design of some profiles."""

    def as_read(self, cohort: Cohort, horizon: float | None) -> Cohort:
        """The cohort in the form whose inputs can be exchanged between rows."""
        return cohort

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Values, shape (..., variables), moved by ``scale``."""
        return values if self.scale is None else (values - self.scale[0]) / self.scale[1]
