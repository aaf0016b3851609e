"""The encoder of a table: its numbers become variables, and the levels of its categories codes."""

import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from ehrprep import arrays
from ehrprep.cohorts import diagnoses, status
from ehrprep.cohorts.buckets import is_unnamed
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Design, Inputs, Known
from ehrprep.cohorts.predictors import FLAG_RANGE, MOSTLY_ONES, Predictor
from ehrprep.cohorts.values import MISSING
from ehrprep.errors import DataError, Interpreted
from ehrprep.question import Question
from ehrprep.records import Records
from ehrstudy.estimator import profiles
from ehrstudy.estimator.encoder import Encoder, Explained, Needs
from ehrstudy.estimator.population import Population
from ehrstudy.estimator.profiles import FIRST_VARIABLE, Setting, Varied
from ehrstudy.privacy import tables
from ehrstudy.privacy.sums import Sums

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # mixes the columns of a hash
_FEW_VALUES = 8  # of a number, each of which a summary lists
_CHANCE = 0.01  # under which so many rare levels are more than the training rows would have


@dataclass(eq=False)
class TableEncoder(Encoder):
    """Reads each column through its `Predictor`."""

    has_age_and_sex = False

    def fit_transform(self, cohort: Table, sums: Sums) -> tuple[Cohort, Design]:
        if not cohort.has_outcome:
            raise DataError("Name the table's outcome: time and event, or label.")
        table = self._learn_privately(cohort, sums) if sums.private else self._learn(cohort)
        assert self.reading is not None
        self.reading.warn()
        numeric = [each for each in self.columns if each.levels is None]
        if self.needs.keeps == "present":
            numeric = [each for each in numeric if _has_values(each, table)]
        self.variables = tuple(each.name for each in numeric)
        self.codes = self.static_names = tuple(
            f"{each.name}={level}" for each in self.columns for level in each.levels or ()
        )
        design = self._design(table, by_patient=sums.private, fitting=True)
        sums.count(len(design.patients))
        return table, design

    def _learn(self, table: Table) -> Table:
        table.require_readable()
        self.columns = table.learn_predictors()
        table = table.vetted(self.columns)
        table.require_events()
        self.reading = table.reading(self.columns)
        if table.question.outcome and not table.question.censored:
            return table.naming_censored(status.other_values(table.statuses, table.question))
        return table

    def _learn_privately(self, table: Table, sums: Sums) -> Table:
        table = table.by_patient()
        table.require_private()
        sums.count(len(table.patients))
        table, self.columns, self.reading = tables.learn(table, sums)
        return tables.thinned(table, self.columns, sums) if self.needs.thin else table

    def transform(self, cohort: Table, horizon: float | None) -> Design:
        return self._design(cohort, by_patient=False, fitting=False)

    def _design(self, table: Table, by_patient: bool, fitting: bool) -> Design:
        """Unless it is ``by_patient``, each row stands as a patient of its own."""
        rows = len(table.frame)
        if by_patient:
            patients, starts = table.patients, arrays.offsets(np.bincount(table.patient))
        else:
            patients = table.patients.iloc[table.patient].reset_index(drop=True)
            starts = np.arange(rows + 1)
        encoded = cache(lambda: (self._values(table), self._levels(table)))

        def read_inputs(chosen: np.ndarray, history: bool) -> Inputs:
            values, levels = encoded()
            return Inputs(values[chosen], np.zeros((len(chosen), 0), np.float32), levels[chosen])

        def known() -> Known:
            described = self.needs.described(starts[:-1]) if fitting else table.scored
            values, _, levels = read_inputs(described, True)
            names = (*self.variables, *self.codes)
            return Known(names, np.ones(len(names), bool), values, levels)

        return Design(
            variables=self.variables,
            codes=self.codes,
            kinds=(["lab"] * len(self.variables), ["diagnosis"] * len(self.codes)),
            categories=self._categories(),
            prefixes=self._prefixes(),
            patients=patients,
            starts=starts,
            scored=table.scored,
            truth=table.truth,
            classes=table.classes,
            elapsed=np.zeros(rows, np.float32),
            weights=_scaled_weights(table),
            known=known,
            read_inputs=read_inputs,
            may_compete=bool(table.question.competing),
            times_are_rounded=not table.question.dated,
            rows_vary=bool(table.question.id),
        )

    @property
    def numeric(self) -> list[Predictor]:
        """The predictor of each variable."""
        return [each for each in self.columns if each.name in self.variables]

    def _values(self, table: Table) -> np.ndarray:
        values = np.empty((len(table.frame), len(self.variables)), np.float32, order="F")
        for position, each in enumerate(self.numeric):
            values[:, position] = each.scaled(table.cells(each.name), self.needs.linear)
        return np.ascontiguousarray(values)

    def _levels(self, table: Table) -> sparse.csr_matrix:
        """One-hot blocks, in which a new level is a row of zeros."""
        categories = [each for each in self.columns if each.levels]
        code, first = np.empty((len(categories), len(table.frame)), np.int32), 0
        for of_category, each in zip(code, categories, strict=True):
            level = each.level(table.cells(each.name))
            of_category[:] = np.where(level < 0, -1, first + level)
            first += len(each.levels or ())
        is_known = code.T >= 0
        starts, present = arrays.offsets(is_known.sum(axis=1)), code.T[is_known]
        cells = np.ones(len(present), np.float32), present, starts
        return sparse.csr_matrix(cells, (len(table.frame), first))

    def cohort_of(
        self, X: Any, own: Question, asked: Question | None, exact: bool, **options: Any
    ) -> Table:
        if isinstance(X, Table):
            table = _with_known_statuses(X, own, self.needs.private)
            if exact:
                table.require_readable()
            return replace(table, faults=())
        if isinstance(X, Cohort | Records):
            raise DataError("The model was fitted to a table, not a folder of records.")
        names = [each.name for each in self.columns]
        table = Table.as_given(X, asked or Question(), names, private=not exact, **options)
        return table.vetted() if exact else replace(table, faults=())

    def check(self, cohort: Table, design: Design, population: Population) -> list[str]:
        known = design.known()
        unusual = self.unusual(cohort, known, population)
        return [*unusual, *population.lacking(known, units=False)]

    def warn(self, given: Any, cohort: Table, design: Design, population: Population) -> None:
        for each in self.columns:
            for remark in each.how_read(cohort.cells(each.name)):
                warnings.warn(remark, Interpreted, stacklevel=3)
        if unusual := self.unusual(cohort, design.known(), population):
            warnings.warn(" ".join(unusual), stacklevel=3)

    def notes(self, table: Table) -> np.ndarray:
        """For each row, sentences on which of its cells are unlike the training rows'."""
        notes = np.full(len(table.frame), "", object)
        for each in self.columns:
            for note, mask in each.notes(table.cells(each.name)).items():
                notes[mask] += f"{note} "
        return notes

    def unusual(self, table: Table, known: Known, population: Population) -> list[str]:
        """Sentences on how a table's cells are unlike the training rows', and in how many rows.

        A level is not remarked on if the training rows had rare levels about as often.
        """
        self._require_kinds(table, population)
        share = dict(zip(known.names, population.share, strict=True))
        rows, sentences, noted = len(table.frame), [], np.zeros(len(table.frame), bool)
        for each in self.columns:
            usual_share = 0.0
            if each.levels is not None:
                rare = 1 - sum(share[f"{each.name}={level}"] for level in each.levels)
                usual_share = np.clip(rare, 1 / max(population.size, 1), 1)
            for note, mask in each.notes(table.cells(each.name)).items():
                noted |= mask
                if mask.any() and stats.binom.sf(mask.sum() - 1, rows, usual_share) <= _CHANCE:
                    sentences.append(note)
        shifted = population.shifted(known, units=False)
        if not (sentences or shifted):
            return []
        count = rows if shifted else noted.sum()
        return [f"Rows with notes: {count:,} of {rows:,}.", *sentences, *shifted]

    def _require_kinds(self, table: Table, population: Population) -> None:
        """Refuse text where training clearly had numbers. Under noise, a kind may be mistaken."""
        least = 0.25 if self.needs.private else 0
        for each, share in zip(self.numeric, population.share, strict=False):
            if share > least:
                each.require_kind(table.cells(each.name))

    def identities(self, cohort: Table, named: bool) -> pd.DataFrame:
        label, duration, _ = cohort.truth
        hashes = label.astype(np.uint64)

        def mix(cells: np.ndarray) -> None:
            hashes[:] *= _GOLDEN
            hashes[:] += np.where(np.isnan(cells), np.inf, cells).astype(np.float32).view(np.uint32)

        if duration is not None:
            mix(duration)
        for each in self.columns:
            if each.levels != ():
                column = cohort.cells(each.name)
                mix(each.level(column) if each.levels else each.numbers(column))
        rows = cohort.patients[["patient_id"]].iloc[cohort.patient] if named else pd.DataFrame()
        return rows.assign(cells=hashes)

    def explained(self, population: Population) -> Explained:
        inputs = [each.name for each in self.columns]
        of_codes = [each.name for each in self.columns for _ in each.levels or ()]
        share = pd.Series(population.share[len(self.variables) :], dtype=float)
        commonest = share.index.isin(share.groupby(of_codes).idxmax())
        # Age, sex and years at risk are the same for every row, so any input can own them.
        return Explained(inputs, inputs[:1] * 3, of_codes, commonest)

    def varied(self, population: Population) -> tuple[np.ndarray, list[Varied]]:
        share, width = np.array(population.share), len(self.variables)
        # A private model's shares are lower bounds, so they are compared with each other.
        complete = 0.9 * share[:width].max(initial=0) if self.needs.private else 1 - 1e-6
        inputs, first_level = [], width
        for each in self.columns:
            if each.name in self.variables and len(each.values) > 1:
                position = self.variables.index(each.name)
                varied = _varied_number(each, FIRST_VARIABLE + position, self.needs)
                inputs.append(varied.among(share[position]))
                if share[position] < complete:
                    inputs[-1].others.append(Setting(MISSING, [np.nan], share=1 - share[position]))
            elif each.levels:
                places = first_level + np.arange(len(each.levels))
                inputs.append(_varied_category(each, FIRST_VARIABLE + places, share[places]))
                first_level += len(each.levels)
        typical = np.zeros(FIRST_VARIABLE + len(share))
        for varied in inputs:
            typical[varied.places] = varied.reference.cells
        return typical, inputs

    def design_of(self, stacked: np.ndarray) -> Design:
        design = profiles.design(stacked, self.variables, self.codes)

        def read_inputs(rows: np.ndarray, history: bool) -> Inputs:
            values, ages, levels = design.inputs(rows)
            return Inputs(values, ages[:, :0], levels)

        return replace(design, read_inputs=read_inputs, categories=self._categories())

    def _categories(self) -> tuple[int, ...]:
        return tuple(len(each.levels) for each in self.columns if each.levels)

    def _prefixes(self) -> tuple[tuple[int, ...], ...]:
        """Those of each column of diagnoses, and those that several such columns share."""
        levels = [(each, level) for each in self.columns for level in each.levels or ()]
        under: dict[tuple[str | None, str], list[int]] = {}
        for code, (each, level) in enumerate(levels):
            if each.diagnoses and level != MISSING:
                for prefix in dict.fromkeys(diagnoses.lineage(level) or (level,)):
                    under.setdefault((each.name, prefix), []).append(code)
                    under.setdefault((None, prefix), []).append(code)
        return tuple(dict.fromkeys(tuple(codes) for codes in under.values() if len(codes) > 1))

    def imputed(self, cohort: Table, design: Design, guesses: np.ndarray) -> np.ndarray:
        filled = np.empty(guesses.shape)
        for position, each in enumerate(self.numeric):
            written = each.numbers(cohort.cells(each.name))[cohort.scored]
            scaled_knots = each.scaled(pd.Series(each.values), self.needs.linear)
            guess = np.interp(guesses[:, position], scaled_knots, each.values)
            filled[:, position] = np.where(np.isnan(written), guess, written)
        return filled


def _varied_number(predictor: Predictor, place: int, needs: Needs) -> Varied:
    """As a slope if the model is linear, and otherwise as a curve."""
    values, shares = np.array(predictor.values), None
    if needs.private and predictor.values in (FLAG_RANGE, MOSTLY_ONES):
        values = np.array(predictor.usual_range(is_noisy=True))
        shares = 1 - np.abs(values - predictor.centre)
    elif len(values) <= _FEW_VALUES:
        # A value's mid-rank is the share below it, plus half its own.
        below = np.tri(len(values)) - np.eye(len(values)) / 2
        shares = np.linalg.solve(below, special.ndtr(predictor.scores))
    else:
        nearest = np.abs(np.subtract.outer(profiles.CURVE, predictor.scores)).argmin(axis=1)
        values = values[nearest].clip(*predictor.usual_range(needs.private))
        values = profiles.rounded(values, predictor.spread)
    scaled = replace(predictor, range=None, missing_codes=()).scaled(
        pd.Series(values), needs.linear
    )
    varied = profiles.curve(predictor.name, place, values, scaled, shares)
    if not needs.linear:
        return varied
    label, others = f"per 1 {predictor.unit}".strip(), 1.0 if shares is None else 1 - max(shares)
    slope = Setting(label, [varied.reference.cells[0] + 1], share=others, units=predictor.spread)
    return varied._replace(reference=varied.reference._replace(number=np.nan), others=[slope])


def _varied_category(predictor: Predictor, places: np.ndarray, shares: np.ndarray) -> Varied:
    """Each level against the commonest one that has a name."""
    levels = predictor.levels or ()
    settings = [
        Setting(level, flags, share=share)
        for level, flags, share in zip(levels, np.eye(len(levels)), shares, strict=True)
    ]
    is_named = [level != MISSING and not is_unnamed(level) for level in levels]
    reference = settings.pop(int(np.argmax(shares + is_named)))
    return Varied(predictor.name, places, reference, settings)


def _scaled_weights(table: Table) -> np.ndarray | None:
    """The sampling weights, scaled so that the events' sum to Kish's effective sample size."""
    weights, is_event = table.weights, table.truth.label == 1
    if weights is None or not is_event.any():
        return weights
    weights = weights / weights.max()
    return weights * weights[is_event].sum() / (weights[is_event] ** 2).sum()


def _has_values(predictor: Predictor, table: Table) -> bool:
    if len(predictor.values) > 1:
        return True
    return not np.isnan(predictor.numbers(table.cells(predictor.name))).all()


def _with_known_statuses(table: Table, own: Question, is_noisy: bool) -> Table:
    """The table, with the model's values for censoring if it asks about the same outcome.

    Any other status is then a fault until the question names it. A private model of a label knows
    only the commonest values, so it does not impose them.
    """
    asked = table.question
    same = (asked.outcome, asked.competing) == (own.outcome, own.competing)
    if not (same and own.censored) or asked.censored or (is_noisy and own.label):
        return table
    table = table.naming_censored(own.censored)
    unknown = status.problems(table.statuses, table.question, training=False)
    return replace(table, faults=(*unknown, *table.faults))
