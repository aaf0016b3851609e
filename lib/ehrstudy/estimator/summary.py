"""A model as a clinician reads it: the ratio of each input against a reference, in its own unit."""

import html
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from ehrprep.cohorts.values import MISSING
from ehrstudy.estimator import profiles
from ehrstudy.estimator.profiles import Varied

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Z = special.ndtri(0.975)
_MOST_INPUTS = 12
_MOST_LEVELS = 8
_TERMS = ["term", "coefficient", "ratio", "low", "high", "input", "value", "reference", "outcome"]


class Contrasts(NamedTuple):
    """Each profile's ``log_ratio`` against its reference, shape (profiles, outcomes).

    The first outcome is the event. The standard ``error`` is None if the model gives none.
    """

    outcomes: list[str]
    log_ratio: np.ndarray
    error: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What each input does to a typical patient's hazard or odds. `Estimator.summary` makes one.

    It displays as its `table` and `plot`.

    Attributes:
        measure: "Hazard ratio" or "Odds ratio".
        table: A row for each ``term``, with its ``coefficient``, the ``ratio`` that is its
            exponential, and the ``low`` and ``high`` ends of a 95% interval for that. The ratio is
            of one ``input`` at a ``value`` against its ``reference``, or else for one unit more.
            ``outcome`` tells the event from a competing one. ``share`` is of the training patients
            who had that value, or on a curve one that is further out.
        curves: The same for the event at each ``number`` of the inputs whose effect is no line.
        notes: Sentences on how to read it.
    """

    measure: str
    table: pd.DataFrame
    curves: pd.DataFrame
    notes: list[str]

    @classmethod
    def _of(
        cls, measure: str, inputs: list[Varied], contrasts: Contrasts, notes: list[str]
    ) -> Self:
        """From the contrasts of the profiles that `profiles.stack` makes of the ``inputs``."""
        described = pd.DataFrame(
            [row for varied in inputs for row in _described(varied)],
            columns=["term", "input", "value", "reference", "number", "is_term", "share", "units"],
        )
        units, tables = described.units.astype(float).fillna(1), []
        for position, outcome in enumerate(contrasts.outcomes):
            log_ratio, error = contrasts.log_ratio[1:, position] / units, np.nan
            if contrasts.error is not None:
                error = contrasts.error[1:, position] / units
            with np.errstate(over="ignore"):
                rows = described.assign(
                    coefficient=log_ratio,
                    ratio=np.exp(log_ratio),
                    low=np.exp(log_ratio - _Z * error),
                    high=np.exp(log_ratio + _Z * error),
                    outcome=outcome,
                )
            tables.append(rows.assign(term=f"{outcome}: " + rows.term) if position else rows)
        tables = [rows.dropna(subset="ratio") for rows in tables]  # where the model does not apply
        terms = pd.concat(tables)
        terms = terms.loc[terms.is_term.astype(bool), [*_TERMS, "share"]].reset_index(drop=True)
        points = tables[0].dropna(subset="number")
        points = points[points.groupby("input").number.transform("size") > 2]
        order = np.lexsort([points.number, pd.factorize(points.input)[0]])
        curves = points.iloc[order][["input", "number", "ratio", "low", "high", "share"]]
        return cls(measure, terms, curves.reset_index(drop=True), notes)

    def strongest(self) -> Self:
        """Only the dozen inputs that matter most to the event, each with its commonest levels."""
        terms = self._of_event()
        # A slope's size depends on its unit, so a term with an interval counts by its z statistic.
        strength = terms.coefficient.abs() / np.log(terms.high / terms.low).fillna(1)
        names = strength.groupby(terms.input, sort=False).max().nlargest(_MOST_INPUTS).index
        rank = terms.share.fillna(1).groupby(terms.input).rank("first", ascending=False)
        kept = terms[terms.input.isin(names) & (rank <= _MOST_LEVELS)]
        notes = self.notes
        if len(kept) < len(self.table):
            notes = [*notes, "Only the strongest inputs and their commonest levels are shown."]
        curves = self.curves[self.curves.input.isin(names)]
        return replace(self, table=kept, curves=curves, notes=notes)

    def plot(self) -> "Figure":
        """The `strongest` inputs: each curve with its band, and each term with its interval."""
        from ehrstudy.estimator import summary_figure  # which loads the plotting libraries

        shown = self.strongest()
        return summary_figure.figure(shown.table, shown.curves, self.measure)

    def _of_event(self) -> pd.DataFrame:
        return self.table[self.table.outcome == next(iter(self.table.outcome), None)]

    def shown(self) -> pd.DataFrame:
        """The `table` as a paper would print it."""
        ratios = [
            f"{row.ratio:#.4g}" + (f" ({row.low:#.4g} to {row.high:#.4g})" if row.low >= 0 else "")
            for row in self.table.itertuples()
        ]
        compared = np.where(
            self.table.reference == "",
            self.table.value,
            self.table.value + " against " + self.table.reference,
        )
        names = self.table.input
        if self.table.outcome.nunique() > 1:
            names = self.table.outcome + ": " + names
        columns = {"Comparison": compared, self.measure: ratios}
        return pd.DataFrame(columns, pd.Index(names, name="Input"))

    def __repr__(self) -> str:
        return "\n".join([self.shown().to_string(), *self.notes])

    def _repr_html_(self) -> str:
        from ehrstudy import plots

        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        picture = ""
        if len(self.table):
            picture = plots.as_html(self.plot(), "The effects of the strongest inputs")
        return self.shown().to_html() + notes + picture


def summarise(model: Any) -> Summary:
    """The summary of a fitted `Estimator`."""
    typical, inputs = model.encoder_.varied(model.population_)
    stacked, reference = profiles.stack(typical, inputs)
    design = model.encoder_.design_of(stacked)
    scores = model._scores(design)
    logs, errors = np.column_stack(list(scores.values())), model._errors(design, reference)
    if correction := model.correction_:
        if errors is not None and not correction.reads_inputs:
            of_slope = (logs - logs[reference]) * correction.slope_errors
            errors = np.hypot(errors * (1 + correction.slopes), of_slope)
        else:
            errors = None
        logs = logs + correction.of_rows(logs, model._inputs_of(design))
    contrasts = Contrasts(list(scores), logs - logs[reference], errors)
    return Summary._of(model.measure, inputs, contrasts, _notes(model, contrasts))


def _notes(model: Any, contrasts: Contrasts) -> list[str]:
    notes = []
    if not model.encoder_.needs.linear or getattr(model, "recipe_", None):
        notes.append(
            "Each ratio is for a patient who is typical in every other input, and may differ "
            "for other patients."
        )
        if model.measure == "Hazard ratio":
            horizon = next(iter(model.horizons_))
            notes.append(f"A hazard ratio is that of the cumulative hazards by {horizon}.")
    if "competing" in contrasts.outcomes:
        notes.append("The hazards are cause-specific.")
    if model.statement_ or model.private:
        notes.append(
            "The fit was private. Its ratios follow from the weights alone, and are shrunk "
            "toward 1 with noise added, so they have no intervals."
        )
    elif contrasts.error is None:
        notes.append("This model does not estimate the uncertainty of its ratios.")
    elif any(name.endswith("scatter") for name in model.weights_):
        notes.append("The 95% intervals are robust, and clustered by patient.")
    else:
        notes.append("The intervals are at 95%.")
    return notes


def _described(varied: Varied) -> list[tuple]:
    """A row for an input's reference, and for each of its other settings."""
    name, reference = varied.name, varied.reference
    listed = [each for each in varied.others if each.is_term and each.label != MISSING]
    rows = [("", name, reference.label, "", reference.number, False, reference.share, 1.0)]
    for each in varied.others:
        is_only = len(listed) == 1 and each is listed[0]
        term = name if is_only else f"{name}={each.label}"
        against = reference.label if np.isnan(each.units) else ""
        share = np.fmin(each.share, reference.share) if against else each.share
        rows.append((term, name, each.label, against, each.number, each.is_term, share, each.units))
    return rows
