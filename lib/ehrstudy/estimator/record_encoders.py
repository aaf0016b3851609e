"""The encoders of records: of visits for a survival model, and of ICU hours for a classifier."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ehrprep import catalogue
from ehrprep.catalogue import Scaling
from ehrprep.cohorts import visits
from ehrprep.cohorts.at_index import IndexRows
from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.cohorts.design import Design, Hours, Inputs, Known
from ehrprep.cohorts.icu import ICU_AGE, OF_STAYS
from ehrprep.cohorts.monthly import Months
from ehrprep.cohorts.visits import AGE_SPREAD, TYPICAL_AGE
from ehrprep.cohorts.windows import Windows
from ehrprep.errors import DataError
from ehrprep.question import Question, days
from ehrprep.records import Records
from ehrprep.task import Task
from ehrstudy.estimator import profiles
from ehrstudy.estimator.encoder import Encoder, Explained
from ehrstudy.estimator.population import Population
from ehrstudy.estimator.profiles import FIRST_VARIABLE, Setting, Varied
from ehrstudy.privacy import local, outcomes
from ehrstudy.privacy.sums import Sums

_VALUE_LIMIT = 4.0  # typical spreads: one absurd value must not decide a risk
_NAMED_CODES = 40  # whose contributions are given one by one
_SUMMARISED = 200  # of the variables, and of the codes: the commonest
_TYPICAL_AGE, _AGE_SPREAD = 60.0, 15.0  # years, in a summary
_HOURS = 24  # that are read before an index event, unless a lookback says otherwise


@dataclass(eq=False)
class RecordEncoder(Encoder):
    """What the encoders of records share. Their variables are on the catalogue's scale."""

    has_age_and_sex = True

    def _learn_privately(self, cohort: Months | Windows, sums: Sums) -> Any:
        """The cohort with the inputs that many patients share, and a private end of follow-up."""
        is_timed = isinstance(cohort, IndexRows) and bool(cohort.horizons)
        if isinstance(cohort, IndexRows) and is_timed:
            cohort = local.with_private_end(cohort, sums)
        sums.count(len(cohort.patients))
        cohort = local.learn(cohort, sums, self.needs.reads == "hours" or bool(cohort.protocol))
        if is_timed:
            outcomes.require_follow_up(cohort, cohort.horizons, sums)
        return cohort

    def _keep(self, known: Known, cohort: Cohort) -> None:
        self.variables, self.codes = known.names[: known.width], known.names[known.width :]
        # A dictionary may list only the codes that occur, and so depend on single patients.
        described = {} if self.needs.private else cohort.input_names
        self.descriptions = {name: described[name] for name in known.names if name in described}

    def varied(self, population: Population) -> tuple[np.ndarray, list[Varied]]:
        share, width = np.array(population.share), len(self.variables)
        commonest = [np.argsort(-part, kind="stable") for part in np.split(share, [width])]
        variables, codes = (np.sort(order[:_SUMMARISED]) for order in commonest)
        inputs = [
            _varied_age(self.needs.linear),
            Varied("sex", [profiles.MALE], Setting("female", [0]), [Setting("male", [1])]),
            *(self._varied_variable(at, population) for at in variables if share[at] > 0),
        ]
        for at in codes:
            recorded = Setting("recorded", [1], share=min(share[width + at], 1 - share[width + at]))
            name, place = self._described(self.codes[at]), FIRST_VARIABLE + width + at
            inputs.append(Varied(name, [place], Setting("not recorded", [0]), [recorded]))
        is_usual = share > 0.5
        values = np.where(is_usual[:width], self.scaled(np.array(population.mean)), np.nan)
        return np.r_[_TYPICAL_AGE, 0, values, is_usual[width:]], inputs

    def _varied_variable(self, position: int, population: Population) -> Varied:
        """Within about two standard deviations of its mean; or as a slope, if the model has one."""
        name, place = self.variables[position], FIRST_VARIABLE + position
        scaling = Scaling.of([name], icu=population.protocol is not None)
        entry = catalogue.table().reindex([name]).iloc[0]
        spread = population.spread[position] * profiles.CURVE
        numbers = scaling.unscale(population.mean[position] + spread[:, None])[:, 0]
        numbers = profiles.rounded(numbers, np.ptp(numbers) / 4 or 1)
        numbers = np.fmin(np.fmax(numbers, entry.low), entry.high)
        shares, middle = None, len(numbers) // 2
        if (entry.low, entry.high) == (0, 1) and not entry.unit:
            numbers, shares, middle = (
                np.array([0.0, 1.0]),
                np.full(2, _rarer_side(scaling, population.mean[position])),
                0,
            )

        def scaled(values: np.ndarray) -> np.ndarray:
            cells = scaling.scale(values, np.zeros(len(values), int))
            return self.scaled(np.repeat(cells[:, None], len(self.variables), 1))[:, position]

        measured = population.share[position]
        unit = entry.unit.partition("|")[0] if isinstance(entry.unit, str) else ""
        label = self._described(name) + (f" ({unit})" if unit else "")
        if not self.needs.linear or scaling.log[0] or np.isnan(entry.centre):
            return profiles.curve(label, place, numbers, scaled(numbers), shares).among(measured)
        low, high = scaled(numbers[middle] + np.array([0, entry.spread]))
        slope = Setting("per 1", [high], share=measured, units=entry.spread)
        return Varied(label, [place], Setting(f"{numbers[middle]:g}", [low]), [slope])

    def _described(self, name: str) -> str:
        return f"{name}: {self.descriptions[name]}" if name in self.descriptions else name

    def cohort_of(
        self, X: Any, own: Question, asked: Question | None, exact: bool, **options: Any
    ) -> Cohort:
        if isinstance(X, Table) or not isinstance(X, Cohort | Records):
            raise DataError("The model was fitted to a folder of records, not a table.")
        if isinstance(X, Cohort):
            return X
        if not (fields := (asked or own).given()):
            raise DataError("This model has format 1, and does not know its outcome: give it.")
        return Task(**fields).cohort(X, (self.variables, self.codes))

    def check(self, cohort: Cohort, design: Design, population: Population) -> list[str]:
        known = design.known()
        return [*population.lacking(known, units=True), *population.shifted(known, units=True)]

    def warn(self, given: Any, cohort: Cohort, design: Design, population: Population) -> None:
        if isinstance(given, Records) and (remarks := self.check(cohort, design, population)):
            warnings.warn(" ".join(remarks), stacklevel=3)

    def identities(self, cohort: Cohort, named: bool) -> pd.DataFrame:
        return cohort.patients.filter(["patient_id", "birth"])

    def explained(self, population: Population) -> Explained:
        share = np.array(population.share[len(self.variables) :])
        named = np.argsort(-share, kind="stable")[:_NAMED_CODES]
        of_codes = [code if n in named else "other codes" for n, code in enumerate(self.codes)]
        timing = ["age", "male", "years at risk"]
        inputs = list(dict.fromkeys([*timing, *self.variables, *of_codes]))
        return Explained(inputs, timing, of_codes, share > 0.5)

    def imputed(self, cohort: Cohort, design: Design, guesses: np.ndarray) -> np.ndarray:
        if self.scale is not None:
            guesses = self.scale[0] + self.scale[1] * guesses
        measured = design.known().values
        return Scaling.of(self.variables).unscale(np.where(np.isnan(measured), guesses, measured))


@dataclass(eq=False)
class VisitEncoder(RecordEncoder):
    """Reads each variable's latest value, and the codes so far, at months or at index events."""

    def fit_transform(self, cohort: Cohort, sums: Sums) -> tuple[Cohort, Design]:
        months = _require_months(cohort)
        if sums.private:
            months = self._learn_privately(months, sums)
        else:
            months.require_events()
        by_patient = sums.private or months.has_history
        first_rows = months.headline if by_patient else np.arange(len(months.duration))
        sums.count(len(first_rows))
        known = self._kept(months.known(self.needs.described(first_rows)))
        self._keep(known, months)
        if isinstance(self.needs.keeps, str):
            self.scale = known.local_scale()
        return months, replace(self._design(months, by_patient), known=lambda: known)

    def _kept(self, known: Known) -> Known:
        keeps = self.needs.keeps
        if not isinstance(keeps, str):
            return known.aligned(*keeps)
        if keeps == "all":
            return known
        counts = known.counts()
        kept = known.declared.copy() if keeps == "declared" else counts > 0
        if self.needs.most:
            # Of the variables, and of the codes: the declared ones first, and then the commonest.
            for block in np.split(np.arange(len(kept)), [known.width]):
                order = np.lexsort((-counts[block], ~known.declared[block], ~kept[block]))
                kept[block[order[self.needs.most :]]] = False
        return known.where(kept)

    def transform(self, cohort: Cohort, horizon: float | None) -> Design:
        return self._design(_require_months(cohort), by_patient=True)

    def design_of(self, stacked: np.ndarray) -> Design:
        kinds = catalogue.table().kind
        return replace(
            profiles.design(stacked, self.variables, self.codes),
            kinds=(
                [kinds.get(name, "lab") for name in self.variables],
                [kinds.get(name, "diagnosis") for name in self.codes],
            ),
            age=stacked[:, profiles.AGE],
            male=stacked[:, profiles.MALE],
            value_limit=_VALUE_LIMIT,
        )

    def _design(self, months: Months, by_patient: bool) -> Design:
        """Unless it is ``by_patient``, each row stands as a patient of its own."""
        patients, starts, names = months.patients, months.starts, (self.variables, self.codes)
        if not by_patient:
            patients = patients.iloc[months.patient].reset_index(drop=True)
            starts = np.arange(len(patients) + 1)

        def read_inputs(rows: np.ndarray, history: bool) -> Inputs:
            inputs = months.snapshot(rows, history, names)
            if self.scale is not None:
                inputs.values[:] -= self.scale[0]
                inputs.values[:] /= self.scale[1]
            return inputs

        variable_kinds, code_kinds = (
            listed.set_index("name").kind.reindex(list(wanted)).tolist()
            for listed, wanted in zip((months.variables, months.codes), names, strict=True)
        )
        return Design(
            variables=self.variables,
            codes=self.codes,
            kinds=(variable_kinds, code_kinds),
            patients=patients,
            starts=starts,
            scored=months.scored,
            truth=months.truth,
            classes=months.classes,
            age=months.age,
            male=months.male,
            elapsed=months.elapsed,
            known=lambda: months.known(months.scored).aligned(*names),
            read_inputs=read_inputs,
            has_history=months.has_history,
            value_limit=_VALUE_LIMIT,
            row_cap=months.question.repeats,
        )


@dataclass(eq=False)
class HourEncoder(RecordEncoder):
    """Reads windows of ICU hours. A visit or an index event counts as a window too."""

    def fit_transform(self, cohort: Months | Windows, sums: Sums) -> tuple[Cohort, Design]:
        if sums.private:
            cohort = self._learn_privately(cohort, sums)
        windows = cohort if isinstance(cohort, Windows) else self._training_windows(cohort)
        if not sums.private:
            windows.require_events()
        sums.count(len(windows.patients))
        known = windows.known()
        known = known.where(windows.in_use() if self.needs.keeps == "present" else known.declared)
        self._keep(known, cohort)
        self.length = windows.length
        self.static_names = (*windows.static_names[: windows.coded.start], *self.codes)
        if known.released or not known.declared.all():
            self.scale = known.local_scale()
        return cohort, replace(self._design(windows), known=lambda: known)

    def _training_windows(self, months: Months) -> Windows:
        """The rows at which a classifier learns: every index event, or a few visits of each."""
        horizon, length, most = next(iter(months.horizons.values()), None), 1, visits.LOCAL
        if self.needs.reads == "hours":
            lookback = 24 * days(months.question.lookback)
            length, most = int(np.clip(lookback or _HOURS, 6, 3 * _HOURS)), visits.LOCAL_HOURLY
        names = visits.commonest(months, 0 if self.needs.private else most)
        rows = months.scored
        if months.has_history:
            rows = months.later_rows(horizon or 0, visits.VISITS)
        return visits.windows_at(months, rows, horizon, *names, length)

    def transform(self, cohort: Cohort, horizon: float | None) -> Design:
        windows = self.as_read(cohort, horizon)
        if windows.length != self.length:
            raise DataError("These windows have other hours than the model's.")
        return self._design(windows)

    def as_read(self, cohort: Cohort, horizon: float | None) -> Windows:
        names = self.variables, self.codes
        if isinstance(cohort, Months):
            windows = visits.windows_at(cohort, cohort.scored, horizon, *names, self.length)
            return windows.at(np.arange(len(windows.label)))
        assert isinstance(cohort, Windows)
        have = {*cohort.variables, *cohort.static_names}
        if cohort.others is None or have.issuperset(self.variables + self.codes):
            return cohort
        declared = have - cohort.local
        return cohort.including(*([name for name in own if name not in declared] for own in names))

    def design_of(self, stacked: np.ndarray) -> Design:
        """Each value is measured anew in every hour of the window."""
        values, codes = np.split(stacked[:, FIRST_VARIABLE:], [len(self.variables)], axis=1)
        hour = np.hstack([np.nan_to_num(values), ~np.isnan(values), np.zeros_like(values)])
        static = np.zeros((len(stacked), len(self.static_names)), np.float32)
        usual_age = ICU_AGE if self.static_names[: len(OF_STAYS)] == OF_STAYS else TYPICAL_AGE
        static[:, 0] = (stacked[:, profiles.AGE] - usual_age) / AGE_SPREAD
        static[:, 1] = stacked[:, profiles.MALE]
        static[:, len(self.static_names) - len(self.codes) :] = codes
        first = self.length * np.arange(len(stacked), dtype=np.int32)

        def read_hours() -> Hours:
            hours = np.repeat(hour, self.length, axis=0)
            return Hours(
                hours, first, self.length, static.copy(), self.static_names, codes.shape[1]
            )

        return replace(profiles.design(stacked, self.variables, self.codes), read_hours=read_hours)

    def _design(self, windows: Windows) -> Design:
        return Design(
            variables=self.variables,
            codes=self.codes,
            patients=windows.patients,
            starts=windows.starts,
            scored=windows.scored,
            truth=windows.truth,
            classes=windows.classes,
            elapsed=np.zeros(len(windows.label), np.float32),
            known=lambda: windows.known().aligned(self.variables, self.codes),
            read_hours=lambda: windows.select(self.variables, self.static_names, self.scale),
            row_cap=windows.question.repeats,
        )

    def cohort_of(
        self, X: Any, own: Question, asked: Question | None, exact: bool, **options: Any
    ) -> Cohort:
        if isinstance(X, Records):
            X = replace(X, care="visits" if self.length == 1 else "icu")
        return super().cohort_of(X, own, asked, exact)


def _rarer_side(scaling: Scaling, scaled_mean: float) -> float:
    """The share of the rarer value of a variable that is 0 or 1."""
    (mean,) = scaling.unscale(np.array([scaled_mean]))
    return min(mean, 1 - mean)


def _varied_age(linear: bool) -> Varied:
    if linear:
        slope = Setting("per 1", [_TYPICAL_AGE + 10], units=10)
        return Varied("age (years)", [profiles.AGE], Setting("", [_TYPICAL_AGE]), [slope])
    ages = np.round(_TYPICAL_AGE + _AGE_SPREAD * profiles.CURVE)
    return profiles.curve("age (years)", profiles.AGE, ages, ages)


def _require_months(cohort: Cohort) -> Months:
    if not isinstance(cohort, Months):
        raise DataError("A survival model reads monthly rows, not a classifier's windows.")
    return cohort
