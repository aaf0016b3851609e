"""The fit of Deep Survival Analysis: set its clock and its centre, train, and set its hazards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ehrprep import splits
from ehrprep.rows import Months
from ehrstudy.privacy import Mechanism, contributions
from ehrstudy.privacy.survey import Survey
from ehrstudy.survival import calibration, generative, inference, inputs, private
from ehrstudy.survival.config import Config, private_rule
from ehrstudy.survival.estimator import clock
from ehrstudy.survival.inferred import Inferred
from ehrstudy.survival.inputs import Seen
from ehrstudy.survival.last_layer import Outcomes
from ehrstudy.survival.model import Bound, settings
from ehrstudy.survival.private import Recalibrated
from ehrstudy.survival.refined import Refined
from ehrstudy.training import Poisson, Rows, Schedule, Weights, train

SAMPLE = 10_000  # patients behind a statistic that needs no more
CENTRING_SHARE = 0.03  # of a private fit's budget
_POOL = 250_000  # rows from which the batches are drawn, at most
_LEAST_STEPS = 100
_NEVER = -60.0  # the log hazard of what the question has no place for


def inferred(config: Config, weights: Weights, seen: Seen) -> Inferred:
    """A fitted model's view of some rows."""
    kind = Refined if config.evidence else Recalibrated if "last.base" in weights else Inferred
    return kind(config, weights, seen)


@dataclass
class Fit:
    """Fills in ``weights``, which start with the ``scale``, and may change ``config``.

    ``levels`` counts those of each of a table's categories.
    """

    months: Months
    names: tuple[Sequence[str], Sequence[str]]
    levels: list[int]
    horizons: list[float]
    survey: Survey
    seed: int
    config: Config
    weights: Weights
    history: tuple[tuple[int, float], ...] = field(default=(), init=False)

    def plainly(self, early_stopping: bool) -> None:
        """Without privacy."""
        months, config, rng = self.months, self.config, np.random.default_rng(self.seed)
        time, happened = months.duration, np.column_stack([months.event, months.died])
        width = np.zeros_like(time)
        if months.alone or config.clock:
            time, width = (each * self._unit for each in self._exact_clock())
        if config.evidence and months.died.sum() > months.event.sum():
            # Two fits that swap the event and the competing one are then one model.
            self.weights["swapped"], happened = np.array(True), happened[:, ::-1]
        held = np.zeros(len(months.patients), bool)
        held = splits.validating(months.patients) if early_stopping else held
        every, patients = np.flatnonzero(~held[months.patient]), (~held).sum()
        worth = inputs.worth(happened[every]) if config.evidence else 1.0
        # A patient's months are much alike once each holds all her history.
        most = min(max(4 * patients, _POOL // 8), _POOL) if config.history else _POOL
        pool, chance = inputs.thinned(inputs.chances(months, every, config), most, rng, worth)
        rows, chance = every[pool], chance / chance.sum()
        seen, person = self._seen(rows), pd.factorize(months.patients.patient_id)[0]
        person = rng.permutation(person.max() + 1)[person][months.patient[rows]]
        ended = Outcomes(time[rows], happened[rows], patients * chance, person, width[rows])

        if config.encoder is not None:
            some = seen.at(rng.choice(len(rows), min(2 * len(rows), SAMPLE), p=chance))
            self._centre(inference.feature_table(some).mean(axis=0))
        if config.epochs:
            draws = config.epochs * patients
            batch = config.batch // (1 + (2 * draws < config.steps * config.batch))
            steps = min(config.steps, max(_LEAST_STEPS, round(draws / batch)))
            self.config = config = config.but(steps=steps, batch=int(batch))
        self._train(
            seen,
            ended,
            Rows(len(rows), config.batch, chance),
            (patients, len(every)),
            ended.weight @ ended.happened,
            monitor=self._monitor(months.headline[held][:SAMPLE]) if early_stopping else None,
        )
        if config.evidence:
            with threadpool_limits(1):  # on a busy machine, many small products starve each other
                self.weights |= Refined(config, self.weights, seen).solve(ended, self.levels, rng)
        elif config.recalibrate:
            self.weights["levels"] = self._later(~held)

    def privately(self, clip: float | None) -> None:
        """Through the survey's ledger alone."""
        months, survey, recalibrate = self.months, self.survey, self.config.recalibrate
        rows = np.arange(len(months.duration)) if months.alone else months.headline
        starts = months.starts if months.alone else np.arange(len(rows) + 1)
        knots, until, events = private.clock(months, self.horizons, survey)
        self.weights["clock"] = knots = knots * [[1], [self._unit]]
        happened = (
            np.column_stack([months.event, months.died]) & (months.duration <= until)[:, None]
        )
        # A whole number of days or years stands for some time since the one before.
        time = np.minimum(months.duration[rows], until)
        whole = happened[rows].any(axis=1) & (time % 1 == 0) & bool(months.question.time)
        time = (np.interp(time, *knots) + np.interp(time - whole, *knots)) / 2

        seen = self._seen(rows)
        firsts = seen.at(starts[:-1])
        features = inference.feature_table(firsts)
        width, typical = features.shape[1], features.shape[1] / 1.5 + len(self.levels)
        features = np.hstack([features, firsts.codes.toarray()])
        centre = survey.centre(iter([features]), math.sqrt(typical), CENTRING_SHARE).clip(-1, 1)
        centre, self.weights["code_centre"] = centre[:width], centre[width:].clip(0).astype("f")
        self._centre(centre)
        usual = inference.typical_norm(self.weights, demographics=months.question.time is None)
        rule = private_rule(survey.size, events[0], events.sum(), usual, survey.noise())
        self.config = config = self.config.but(**rule)

        rate, repeats = min(1.0, config.batch / survey.size), months.question.repeats
        usual_rows = survey.usual_rows(starts) if months.question.id else 1.0
        repeated_rows = usual_rows > 1
        later = months.question.time is None and (repeats > 1 or not months.alone)
        kept = []  # the shares of the budget that are spent after training
        if recalibrate and repeated_rows:
            kept += [contributions.BOUND_SHARE, contributions.RECALIBRATION_SHARE]
        elif recalibrate:
            kept.append(private.SHARE)
        if recalibrate and later:
            kept.append(calibration.SHARE)
        assert survey.ledger is not None
        noise = survey.ledger.noise_for_training(
            survey.epsilon, rate, config.steps, [*map(survey.noise, kept)]
        )
        self._train(
            seen,
            Outcomes(time, happened[rows], np.ones(len(rows)), np.zeros(len(rows), int), 0 * time),
            Poisson(starts, rate, survey.size, usual_rows),
            (survey.size, survey.size),
            events,
            mechanism=Mechanism(clip or usual * math.sqrt(repeats), noise),
            ledger=survey.ledger,
        )
        base = np.where(events > 0, self.weights["weibull.bias"] - np.log(self._unit), _NEVER)
        self.weights["last.edges"] = edges = knots[1, :-2]
        self.weights["last.base"] = np.repeat(base[:, None], len(edges), 1).astype(np.float32)
        if recalibrate:
            model = Recalibrated(config, self.weights, seen)
            self.weights |= model.solve(months, time, happened[rows], repeated_rows, survey)
        if recalibrate and later:
            self.weights["levels"] = self._later(np.ones(len(months.patients), bool))

    @property
    def _unit(self) -> float:
        """The time in which the model, as it starts, has a cumulative hazard of 1."""
        usual = generative.USUAL_LOG_HAZARD * self.config.anchored
        return self.config.time_scale * math.exp(-usual)

    def _exact_clock(self) -> tuple[np.ndarray, np.ndarray]:
        """Keep the knots of the cohort's cumulative hazard; give each row's time and step on it."""
        months, first = self.months, self.months.headline
        ended = (months.event | months.died)[first]
        if not self.config.clock:  # plain time, in a unit that the cohort sets
            rate = ended.sum() / months.duration.sum()
            self.weights["clock"] = np.outer([1, rate * self._unit], [0, 1e9 / rate])
            return rate * months.duration, 0 * months.duration
        knots, clocked, width = clock(months.duration[first], ended)
        # Past the last event, the clock keeps the pace of its last quarter.
        late, longest = knots[:, 3 * (knots.shape[1] - 1) // 4], months.duration.max()
        far = 1e3 * (knots[1, -1] - late[1]) / max(1 - late[0] / longest, 1e-3)
        knots = np.column_stack([knots, knots[:, -1] + [1e3 * longest, far]])
        self.weights["clock"] = knots * [[1], [self._unit]]
        if len(first) == len(months.duration):
            return clocked, width
        return np.interp(months.duration, *knots), 0 * months.duration

    def _seen(self, rows: np.ndarray) -> Seen:
        return Seen.of(self.months, rows, self.config, self.names, self.weights["scale"])

    def _centre(self, centre: np.ndarray) -> None:
        self.weights["input_centre"] = centre.astype(np.float32)
        self.weights["input_gain"] = inference.feature_gains(self.config.gap_gain, centre)

    def _train(
        self,
        seen: Seen,
        ended: Outcomes,
        sampler: Poisson | Rows,
        sizes: tuple[float, float],
        events: np.ndarray,
        **options: object,
    ) -> None:
        """``sizes`` count the patients and their rows, and ``events`` those of each cause."""
        config, codes = self.config, self.months.codes
        codes = codes[codes.name.isin(self.names[1])]
        self.weights["code_weight"] = inputs.code_weights(codes, config)
        data = seen.arrays() | settings(config, *sizes, hide_codes=bool(self.levels))
        data |= {name: each for name, each in self.weights.items() if each.dtype == np.float32}
        data |= {"time": ended.time / config.time_scale, "happened": ended.happened}
        data["member"], start = (ended.patient % config.members).astype(np.int32), {}
        if config.clock:
            start["weibull.bias"] = np.log(np.maximum(events / events.sum(), 1e-9))
            data["death_weight"] *= bool(events[1])
        speeds = {name: getattr(config, name) for name in ("average", "decay", "checks")}
        schedule = Schedule(config.steps, config.learning_rate, config.optimiser, **speeds)
        model = Bound.of(config, *map(len, self.names))
        trained = train(model, data, sampler, schedule, seed=self.seed, start=start, **options)  # type: ignore[arg-type]
        self.weights, self.history = trained.weights | self.weights, trained.history

    def _later(self, patients: np.ndarray) -> np.ndarray:
        def hazards(rows: np.ndarray, years: np.ndarray) -> np.ndarray:
            return inferred(self.config, self.weights, self._seen(rows)).cumulative_hazards(years)

        return calibration.levels(self.months, patients, hazards, self.horizons[0], self.survey)

    def _monitor(self, rows: np.ndarray) -> Callable[[Weights], float]:
        """Minus the mean predictive log likelihood of some rows."""
        seen, ended = self._seen(rows), (self.months.duration[rows], self.months.event[rows])
        return lambda weights: (
            -Inferred(self.config, weights | self.weights, seen).log_likelihood(*ended).mean()
        )
