"""A privacy statement as one page of Markdown, for a privacy officer."""

import math
import re
from datetime import date
from typing import Any

from ehrprep.question import Question
from ehrstudy.privacy.accounting import Charge, Statement

# What could start markup or a link. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*{}\[\]<>&#!|~$@\r\n]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.", re.I)
_ACCOUNTANTS = {
    "PLD": "privacy-loss distributions, rounded pessimistically (Google's dp_accounting)",
    "RDP": "Rényi differential privacy (Google's dp_accounting), which is an upper bound",
    "none": "none, because a step added no noise",
}
_NO_STATEMENT = """\
# Privacy statement

**This model has no privacy guarantee.** It was trained without clipping or noise, and its weights
may reveal the patients behind it. Protect it as you protect their records.
"""
_SEEDED = """\
**This {subject} carries no guarantee.** It was made from public or simulated data, with noise from
a known seed so that the result can be repeated. Anyone can recompute that noise. The figures below
are what the same steps give on your own records, where the noise is secret."""
_UNBOUNDED = "**This {subject} carries no guarantee**, because a step below added no noise."
_GUARANTEED = """\
**This {subject} is ({epsilon}, {delta:.2g})-differentially private for each {each}.** Adding or \
removing any one {each} changes the probability of any result by a factor of at most e^{epsilon}, \
apart from a small allowance called delta."""
_ROW = "one row, since no id was given"
_SECRET = (
    "from a cryptographic generator (AES-128 in counter mode), which also draws the batches. "
    "Its key comes from system entropy and is stored nowhere"
)
_PAGE = """\
# Privacy statement

{verdict}

| Term | Value |
|---|---|
{terms}

{about}## Every step that read the patients

A patient adds at most the clip norm to a step's sum. The noise's standard deviation is the clip
norm times the multiplier. Each patient enters a step independently, at its sampling rate.

| Step | Times | Sampling rate | Clip norm | Noise multiplier |
|---|---|---|---|---|
{charges}

{thresholds}Nothing else was read of them. Taken as public are the question, the names of the files
and columns, a schema, and the clinical catalogue. The rules for all settings were tuned on public
data, and that is not counted against the budget.

## Settings that follow from a noisy size

{adaptive}

## What is not covered

{outside}
- Other models and reports of the same patients. They add up, and the data's ledger has the total.
- Choosing among models or settings after seeing their exact scores on your patients.
- Predictions: a patient's predicted risk is computed from their record and says something about it.
- One person recorded under several identifiers, or a family. For k records epsilon is k times
  as large, and delta grows by about e^((k - 1) epsilon).
- What is true of a population, such as that smokers die sooner.
- Anyone who can read the machine's memory or time it, and attacks on floating-point rounding.
"""
_OUTSIDE = {
    "model": "- Exact scores, tables, figures and influence values, and models without privacy.",
    "report": "- The patients whom the model was fitted to. Its own statement is theirs. If they "
    "are also\n  scored here, the two guarantees add up, and a model without one leaves them none.",
    "synthetic table": "- Any comparison of the copy with the real table, and choosing among "
    "copies by one.",
}
_THRESHOLD = """\
In the step "{name}", a name was released only if its noisy count passed {threshold:g}. The chance
that one patient's own name does so is {delta:.2g}, which is part of delta.

"""
_ADAPTIVE = """\
The exact number of patients is never used. Steps after the first take their settings, such as
bins, clip norms, noise and the number of steps, from the noisy results of earlier ones. Gaussian
steps may be chosen so at no further cost, because their total is capped beforehand: this is fully
adaptive composition for Gaussian differential privacy (Smith and Thakurta, 2022).

Unless it was given, delta is the smaller of 1e-5 and a tenth of one over the noisy size. That size
could have come out differently, and with it the delta above. A delta of 1e-5 holds whatever the
noisy size was. A smaller one holds among the runs whose noisy size is at least as large as here."""
_BOUNDED = """

The steps with a sampling rate under 1 reveal no more than one Gaussian step over all the patients
with a multiplier of {like:.4g}, but for a chance of {delta:.2g}, which is part of delta. They are
accounted as that step, so the theorem covers their rate and their number too."""
_SAMPLED = """

That theorem does not cover a step with a sampling rate under 1. Such a step is composed here at the
rate, noise and length that came out, as if they had been fixed. So the guarantee is proved over
the results that state these same steps, and not over those of every noisy size."""


def page(
    statement: Statement | None,
    model: Any = None,
    subject: str = "model",
    of: str = "",
    described: dict[str, str] | None = None,
    about: str = "",
) -> str:
    """The page of a fit, of a ``report`` on the ``model``, or of a ``synthetic table``.

    It bears today's date, and is ``of`` a `unit`, by default the model's. A subject that has no
    model is ``described`` by its own terms, and by sections ``about`` it, both in Markdown.
    """
    if statement is None:
        return _NO_STATEMENT
    of = of or unit(model.question_ if model else Question())
    figures = {
        "each": "row" if of == _ROW else "patient",
        "subject": subject,
        "epsilon": rounded_up(statement.epsilon),
    }
    verdict = _SEEDED if statement.seeded else _GUARANTEED if statement.guarantees else _UNBOUNDED
    terms = (_described(model) if model else described or {}) | {
        "Date": date.today().isoformat(),
        "Unit": f"Added or removed: {text(of)}",
        "Epsilon": figures["epsilon"],
        "Delta": f"{statement.delta:.2g}",
        "Accountant": _ACCOUNTANTS[statement.accountant],
        "Noise": f"Gaussian, {'from a known seed' if statement.seeded else _SECRET}",
    }
    charges = statement.charges
    return _PAGE.format(
        verdict=verdict.format(**figures, delta=statement.delta),
        terms="\n".join(f"| {term} | {value} |" for term, value in terms.items()),
        charges="\n".join(map(_row, charges)),
        thresholds="".join(
            _THRESHOLD.format(name=text(c.name), threshold=c.threshold, delta=c.delta)
            for c in charges
            if c.threshold
        ),
        adaptive=_ADAPTIVE + "".join(_sampled(c) for c in charges if c.rate < 1),
        outside=_OUTSIDE[subject],
        about=about,
    )


def unit(asked: Question) -> str:
    """What a guarantee takes for one patient, in data of which this was ``asked``."""
    if not (asked.event or asked.label):
        return "one patient with all of their records"
    return f"the rows that share {asked.id}" if asked.id else _ROW


def rounded_up(epsilon: float) -> str:
    """An epsilon to three decimals, never less than it is."""
    return f"{math.ceil(epsilon * 1000) / 1000:,.15g}" if math.isfinite(epsilon) else "infinite"


def text(value: object) -> str:
    """A user's words, spelled so that Markdown shows them as they are, and they stay legible."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", str(value))


def _described(model: Any) -> dict[str, str]:
    names = [column.name for column in model.columns_]
    names = names or ["age", "sex", *model.variables_, *model.codes_]
    listed = ", ".join(map(text, dict.fromkeys(names)))
    return {"Model": text(model.name), "Outcome": text(model.about()), "Variables": listed}


def _sampled(charge: Charge) -> str:
    return _BOUNDED.format(like=charge.like, delta=charge.delta) if charge.like else _SAMPLED


def _row(c: Charge) -> str:
    return f"| {text(c.name)} | {c.steps:,} | {c.rate:.3g} | {c.clip:.3g} | {c.noise:.4g} |"
