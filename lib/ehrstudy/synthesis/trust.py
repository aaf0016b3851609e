"""How far a copy can be trusted, and when there should be none, from noisy figures alone."""

from dataclasses import dataclass

import numpy as np

from ehrprep.errors import Unsupported
from ehrstudy.privacy.sums import Sums
from ehrstudy.synthesis.layout import EVENT
from ehrstudy.synthesis.outcomes import LifeTable

# Each is a multiple of the noise in one count that would spend the whole budget.
_LEAST_PATIENTS = 190
_LEAST_PATIENTS_A_ROOT_COLUMN = 60
_LEAST_EVENTS = 25
_FEWEST_PATIENTS, _FEWEST_EVENTS = 100, 20  # at any epsilon
_Z = 1.96
_LEAST_MARGIN = 0.005  # of a share, which the bins and the drawing of rows may move by as much
_LEAST_EFFECT_MARGIN = 0.03
_EFFECT_INFLATION = 2.0  # for clipping, and for correlated predictors; chosen on simulated cohorts
_REMEDY = "Give a larger epsilon, or more patients"


def require_patients(sums: Sums, predictors: int) -> None:
    """Refuse a table whose noisy number of patients is too small for a useful copy."""
    by_width = _LEAST_PATIENTS_A_ROOT_COLUMN * np.sqrt(predictors)
    needed = max(max(_LEAST_PATIENTS, by_width) * sums.noise(), _FEWEST_PATIENTS)
    if sums.size < needed:
        fewer = ", or ignore some predictors" if by_width > _LEAST_PATIENTS else ""
        raise Unsupported(
            f"The table is too small for a useful copy at epsilon {sums.epsilon:g}. By a count "
            f"with noise added it has about {sums.size:,.0f} patients, and it needs about "
            f"{_rounded(needed):,}. {_REMEDY}{fewer}."
        )


def require_events(life_table: LifeTable, sums: Sums) -> None:
    """Refuse a table whose noisy number of events, or of patients without a label, is too small."""
    needed = max(_LEAST_EVENTS * sums.noise(), _FEWEST_EVENTS)
    events = life_table.counts[:, EVENT].sum()
    counts = {"events": events}
    if len(life_table.counts) == 1:
        counts["patients without the event"] = life_table.counts.sum() - events
    for name, count in counts.items():
        if count < needed:
            raise Unsupported(
                f"There are too few {name} for a useful copy at epsilon {sums.epsilon:g}. By a "
                f"count with noise added there are about {_rounded(max(count, 0)):,}, and it needs "
                f"about {_rounded(needed):,}. {_REMEDY}."
            )


@dataclass(frozen=True)
class Trust:
    """How far a copy may be from the real table. Each is roughly a 95% margin.

    Attributes:
        patients, events: About how many the real table has.
        share: The margin of the share of the patients who have one level, or are in one bin.
        correlation: That of a rank correlation of two numbers; None if there is one predictor.
        incidence: That of the share who have the event, by any one time.
        effect: That of a log hazard ratio or log odds ratio, for a standard deviation of a number.
            Bins may also move the ratio's logarithm by a fifth of its size.
        sampling: The same margin in the real table, from chance alone.
        unnamed: For each column that has levels with no name, the share of the patients in them.
    """

    patients: int
    events: int
    share: float
    correlation: float | None
    incidence: float
    effect: float
    sampling: float
    unnamed: dict[str, float]

    @classmethod
    def of(
        cls,
        size: float,
        count_noise: float,
        pair_noise: float | None,
        outcome_noise: float,
        life_table: LifeTable,
        unnamed: dict[str, float],
    ) -> "Trust":
        """From the noise in a count, in a mean product of predictors, and in one with the outcome.

        The score of a log hazard ratio has a slope of about the number of events, so its noise over
        that number is the ratio's. A label's slope is the size times the variance of the label.
        """
        bins = len(life_table.counts)
        rate = float(np.clip(life_table.counts[:, EVENT].sum() / size, 1e-6, 1 - 1e-6))
        information = size * rate * (1 - rate if bins == 1 else 1)
        return cls(
            patients=_rounded(size),
            events=_rounded(size * rate),
            share=max(_Z * count_noise / size, _LEAST_MARGIN),
            correlation=pair_noise and _Z * pair_noise,
            incidence=max(_Z * life_table.noise * np.sqrt(bins) / size, _LEAST_MARGIN),
            effect=max(
                _EFFECT_INFLATION * _Z * outcome_noise * size / information, _LEAST_EFFECT_MARGIN
            ),
            sampling=_Z / np.sqrt(information),
            unnamed=unnamed,
        )

    def lines(self) -> list[str]:
        """The same in sentences."""
        lines = [
            f"The real table has about {self.patients:,} patients and {self.events:,} events.",
            f"The noise may move the share of one level by {_points(self.share)}, and the share "
            f"with the event by {_points(self.incidence)}.",
        ]
        if self.correlation:
            lines.append(
                f"It may move the correlation of two numeric columns by {self.correlation:.2g}, "
                "and a correlation with a category's level by about twice that. A strong "
                "correlation may also lose a fifth of its size."
            )
        lines.append(
            "A log hazard ratio or log odds ratio, per standard deviation of a predictor, may be "
            f"off by {self.effect:.2g} plus a fifth of its size. In the real table, chance alone "
            f"moves it by {self.sampling:.2g}. It may be further off for a rare level or a "
            "long-tailed predictor."
        )
        if self.effect > max(4 * self.sampling, 2 * _LEAST_EFFECT_MARGIN):
            lines.append("So only strong effects survive, and the others are shrunk toward none.")
        for name, share in self.unnamed.items():
            lines.append(
                f"In the column {name}, {share:.0%} of the patients have levels too rare to be "
                "named. To keep their names, list the levels in schema."
            )
        return lines


def _points(margin: float) -> str:
    return f"{100 * margin:.2g} percentage points"


def _rounded(count: float) -> int:
    return int(float(f"{count:.2g}"))
