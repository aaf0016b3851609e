"""From a table to its private copy: every step that reads the patients, and then the drawing."""

import operator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ehrprep.cohorts.cohort import Cohort, Table
from ehrprep.errors import DataError, Unsupported
from ehrprep.files.ambiguous_formats import CellOptions
from ehrprep.question import Question
from ehrprep.records import Records
from ehrstudy.estimator import Needs
from ehrstudy.estimator.table_encoder import TableEncoder
from ehrstudy.privacy import budget, screening, shares
from ehrstudy.synthesis import balance, columns, risk, trust
from ehrstudy.synthesis.columns import Category
from ehrstudy.synthesis.family import Family, depth_for
from ehrstudy.synthesis.layout import Layout
from ehrstudy.synthesis.moments import Features, Moments, pieces
from ehrstudy.synthesis.outcomes import Associations, LifeTable, Outcomes
from ehrstudy.synthesis.parts import Part
from ehrstudy.synthesis.result import Synthetic, not_formulas

MOST_ROWS, MOST_PREDICTORS = 10_000_000, 200
_FITTED_ROWS = 2048  # synthetic rows, on which the distribution of the outcome is fitted


def plan(epsilon: float, delta: float | None = None) -> budget.Plan:
    """What a copy reserves in the data's ledger."""
    if isinstance(epsilon, bool) or not isinstance(epsilon, int | float | np.number):
        raise DataError("A synthetic table is always private. Give epsilon, a positive number.")
    if not 0 < epsilon < np.inf:
        raise DataError(f"Epsilon must be a positive number, not {epsilon}.")
    if delta is not None and not 0 < delta < 1:
        raise DataError(f"Delta must be between 0 and 1, not {delta}.")
    return budget.Plan("synthetic table", float(epsilon), delta)


def synthesize(
    table: Any,
    epsilon: float,
    rows: int | None = None,
    *,
    delta: float | None = None,
    seed: int = 0,
    options: CellOptions | None = None,
    **question: Any,
) -> Synthetic:
    """Make a differentially private copy of a table, whose patients are invented.

    You can ask the same question of the copy as of the table. Its predictors are drawn from a deep
    exponential family, and its outcomes from a private model of the outcome. You need not give
    ranges or categories. The copy is one entry in the data's ledger, or in that of the enclosing
    `Budget`.

    Args:
        table: A DataFrame, a file, or the `Cohort` of a table.
        epsilon: The privacy that the copy may spend for each patient.
        rows: How many synthetic patients to draw. None means a noisy count of the real ones.
        delta: The delta of the privacy guarantee. None means 1e-5, or on your own data a tenth of
            one over the number of patients, if that is smaller.
        seed: Fixes the drawing of the synthetic patients. It fixes the noise only on the built-in
            public and simulated data.
        options: Settings for reading the table, if it is a file.
        question: The question, as for `Cohort.from_table`. It needs ``time`` and ``event``, or
            ``label``.

    Raises:
        DataError: If the table cannot answer the question, or is too small for a useful copy.
    """
    planned = plan(epsilon, delta)
    if rows is not None and not (hasattr(rows, "__index__") and 0 < rows <= MOST_ROWS):
        raise DataError(f"The number of rows is a whole number from 1 to {MOST_ROWS:,}.")
    if not hasattr(seed, "__index__") or seed < 0:
        raise DataError("The seed is a whole number of zero or more.")
    with budget.summing(table, planned, seed) as whole:
        cohort = _as_table(table, question, options)
        sums = Part(len(cohort.patients), whole.ledger, float(epsilon))
        date_order = options.date_order if options else None
        return _copy(cohort, sums, rows and operator.index(rows), seed, date_order)


def _as_table(table: Any, question: dict[str, Any], options: CellOptions | None) -> Table:
    """The table, unless its question or its header rules a copy out. No privacy is spent on it."""
    is_folder = isinstance(table, str | Path) and Path(table).expanduser().is_dir()
    if is_folder or (isinstance(table, Records | Cohort) and not isinstance(table, Table)):
        raise Unsupported("A synthetic copy is made of one table, and not of a folder of records.")
    if isinstance(table, Table) and question:
        raise DataError(f"A cohort holds its own question, so synthesize takes no {min(question)}.")
    asked = table.question if isinstance(table, Table) else Question.of(**question)
    if not (asked.time or asked.event or asked.label):
        raise DataError("Name the table's outcome: time and event, or label.")
    names = [asked.time, asked.event, asked.label, asked.entry, asked.id, *asked.schema]
    words = pd.Series([*names, *(asked.outcome or ()), *asked.competing, *asked.censored]).dropna()
    for word in words[not_formulas(words) != words]:
        raise DataError(
            f"A spreadsheet would run {word} as a formula, so a copy cannot have it. Rename it."
        )
    if not isinstance(table, Table):
        table = Table.as_given(table, asked, options=options, private=True)
    table.require_private()
    if len(table.predictors) > MOST_PREDICTORS:
        raise Unsupported(
            f"A copy has at most {MOST_PREDICTORS} predictors. List others in ignore."
        )
    return table


def _with_first_predictors(table: Table) -> Table:
    """The table with each patient's first predictors in all her rows, as the copy reflects those.

    The encoder then takes its scales from them, and still checks the outcome of every row.
    """
    if len(table.frame) == len(table.patients):
        return table
    frame, firsts = table.frame.copy(deep=False), table.headline[table.patient]
    for name in table.predictors:
        frame[name] = frame[name].array.take(firsts)
    return replace(table, frame=frame)


def _copy(table: Table, sums: Part, rows: int | None, seed: int, order: str | None) -> Synthetic:
    asked, rng = table.question, np.random.default_rng([seed, 2])
    trust.require_patients(sums, len(table.predictors))
    encoder = TableEncoder(Needs(keeps="declared", private=True))
    reading = sums.part(shares.SYNTHETIC_READING)
    if asked.id:
        table = table.by_patient()
        if asked.time:
            screening.refuse_joined_rows(table, reading)
        table = _with_first_predictors(table)
    read, _ = encoder.fit_transform(table, reading)
    assert isinstance(read, Table) and encoder.reading is not None
    table = read.firsts() if asked.id else read
    layout, bins, outcomes = Layout.learn(table, encoder.columns, sums, order)

    rest = sums.part(sums.left())
    life_table = LifeTable.measure(outcomes, layout, bool(asked.competing), rest)
    trust.require_events(life_table, sums)
    size, count_noise = columns.count(layout.columns, bins, rest)
    moments = Moments.measure(layout.columns, bins, size, rest, rng)
    family = Family.fit(layout.columns, moments, depth_for(moments), rng)

    width = sum(len(column.shares) for column in layout.columns)
    typical = family.draw(_FITTED_ROWS * balance.candidates_for(_FITTED_ROWS, width), rng)
    typical = typical[:, balance.balanced(typical, _FITTED_ROWS)]
    features = Features.of(layout.columns, min(moments.degree, 2))
    norm = max(float(np.median(np.linalg.norm(features.at(typical), axis=1))), 0.5)
    seen = Associations.measure(features, bins, outcomes, life_table, norm, size, rest)
    score = risk.fit_score(table, layout.columns, bins, sums.part(sums.left()), seed)

    # Nothing below reads the patients.
    endings = Outcomes(life_table, layout.times, norm)
    endings.fit(features.at(typical), score(typical), seen, size)
    rows = rows or min(round(size), MOST_ROWS)
    drawn = family.draw(rows * balance.candidates_for(rows, width), rng)
    parts = (drawn[:, part] for part in pieces(drawn.shape[1], width + 4 * life_table.shares.size))
    ended = np.concatenate([endings.draw(features.at(it), score(it), rng) for it in parts])
    kept = rng.permutation(balance.balanced(np.vstack([drawn, ended // 3, ended % 3, ended]), rows))
    frame = layout.rows(drawn[:, kept], ended[kept], rng)

    categories = [column for column in layout.columns if isinstance(column, Category)]
    unnamed = {each.name: each.without_names for each in categories if each.without_names}
    pair_noise = max(moments.noise, family.misfit) if len(layout.columns) > 1 else None
    margins = trust.Trust.of(size, count_noise, pair_noise, seen.noise, life_table, unnamed)
    statement = sums.statement()
    assert statement is not None and statement.epsilon <= sums.epsilon
    return Synthetic(frame, statement, margins, encoder.reading, asked, family.depth)
