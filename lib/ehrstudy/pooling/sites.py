"""The sites' reports: reading them, naming them, and refusing those that cannot be pooled."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ehrstudy.errors import StudyError
from ehrstudy.evaluation import Evaluation, PrivateEvaluation
from ehrstudy.metrics.registry import METRICS, named_at
from ehrstudy.pooling.meta_analysis import rounding_step
from ehrstudy.report import disclosure, results
from ehrstudy.report.identity import FILE as IDENTITY_FILE
from ehrstudy.report.identity import Identity

CHAPTER = "pool"  # in the column `chapter` of a pooled results.csv
RESULTS_FILE = "results.csv"
_FEWEST_MATCHES = 3  # scores that must all agree before two reports are taken for one
_COUNT_MARGIN = 50  # patients, by which two roundings of one count may differ
_COPY_AGAIN = "Copy the site's whole folder again, or have the site run ehrstudy evaluate again."

Source: TypeAlias = Evaluation | PrivateEvaluation | str | os.PathLike[str]
Sources: TypeAlias = Iterable[Source] | Mapping[str, Source]


@dataclass(frozen=True, eq=False)
class Site:
    """One site's validation.

    Attributes:
        scores: The model's own rows of results.csv for the registry's metrics, in every group.
        epsilon, delta: The report's guarantee for its patients. An exact one has infinite epsilon.
        folder: Where it was read from, if anywhere. It belongs in no output.
    """

    identity: Identity
    scores: pd.DataFrame
    epsilon: float
    delta: float
    folder: Path | None = None

    @property
    def overall(self) -> pd.DataFrame:
        """The scores of all its patients, by metric."""
        return self.scores[self.scores.group == "all"].set_index("metric")

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.epsilon)

    @property
    def has_exact_counts(self) -> bool:
        """Whether it gives the counts of a user's patients without rounding, or any small one."""
        counts = self.scores.loc[self.scores.dataset == "own", results.COUNTS].astype(float)
        is_exact = (counts % 10 > 0) | (counts < disclosure.SMALLEST)
        return not self.is_private and bool(is_exact.any(axis=None))


def score_names(horizons: dict[str, float]) -> dict[str, tuple[str, str]]:
    """For each name that a score can have in results.csv, its metric and its horizon (or "")."""
    return {
        named_at(name, horizons, position): (name, horizon if metric.by_horizon else "")
        for position, horizon in enumerate(horizons or [""])
        for name, metric in METRICS.items()
        if metric.by_horizon or position == 0
    }


def read_sites(sources: Sources) -> dict[str, Site]:
    """The sites by their distinct names.

    Raises:
        StudyError: Unless they are two or more different validations of one model and question.
    """
    if isinstance(sources, str | os.PathLike | Evaluation | PrivateEvaluation):
        sources = [sources]
    given = list(sources.values() if isinstance(sources, Mapping) else sources)
    sites = [_read(source) for source in given]
    if len(sites) < 2:
        raise StudyError(
            "Pooling needs the reports of two or more sites. Give the folder that ehrstudy "
            "evaluate wrote at each one."
        )
    if isinstance(sources, Mapping):
        names = [str(name) for name in sources]
    else:
        names = [Path(os.path.abspath(site.folder)).name if site.folder else "" for site in sites]
    groups = {"all", *(group for site in sites for group in site.scores.group)}
    named = dict(zip(_distinct(names, groups), sites, strict=True))
    for name, site in named.items():
        if site.identity.validation == "apparent":
            raise StudyError(
                f"{site.folder or name} is no validation, because the model was fitted to its "
                "patients. Leave it out."
            )
    for (name, site), (other_name, other) in combinations(named.items(), 2):
        pair = f"{site.folder or name} and {other.folder or other_name}"
        _require_same_question(site.identity, other.identity, pair)
        if _are_one_report(site, other):
            raise StudyError(
                f"{pair} are the same report, or the same evaluation run twice. Its patients "
                "would count twice, so give only one of them."
            )
    return named


def _distinct(names: list[str], reserved: set[str]) -> list[str]:
    """Printable names that differ from each other and from the ``reserved`` ones."""
    distinct: list[str] = []
    for position, given in enumerate(names, 1):
        printable = "".join(letter if letter.isprintable() else " " for letter in given)
        name = stem = printable.strip() or f"Site {position}"
        number = 1
        while name in reserved or name in distinct or (name != stem and name in names):
            number += 1
            name = f"{stem} ({number})"
        distinct.append(name)
    return distinct


def _read(source: Source) -> Site:
    if isinstance(source, Evaluation | PrivateEvaluation):
        return _of_evaluation(source)
    if isinstance(source, str | os.PathLike):
        return _of_folder(Path(source).expanduser())
    raise StudyError(
        f"A {type(source).__name__} cannot be pooled. Give what evaluate returned, or the folder "
        "of a report."
    )


def _of_evaluation(evaluation: Evaluation | PrivateEvaluation) -> Site:
    """The site as its report would show it, so that the pooled result can be shared as well."""
    identity = Identity.of(evaluation.model, evaluation.horizons, evaluation.competing)
    if isinstance(evaluation, PrivateEvaluation):
        rows = disclosure.protect_results(results.tidy(evaluation.table))
        spent = evaluation.statement
        return Site(identity, _scores(rows, identity), spent.epsilon, spent.delta)
    if evaluation.refits or not evaluation.fits[0].test.all():
        identity = identity.model_copy(update={"validation": "internal"})
    elif evaluation.model.has_seen(evaluation.cohort):
        identity = identity.model_copy(update={"validation": "apparent"})
    rows = results.tidy(evaluation.to_share().table)
    if not evaluation.cohort.public:
        rows = disclosure.protect_results(rows)
    return Site(identity, _scores(rows, identity), math.inf, math.nan)


def _of_folder(folder: Path) -> Site:
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise StudyError(f"{folder} {cause}. Give the folder that ehrstudy evaluate wrote.")
    rows = _read_results(folder / RESULTS_FILE)
    if (rows.chapter == CHAPTER).any():
        raise StudyError(f"{folder} is already a pooled report. Give its sites' own reports.")
    identity = _read_identity(folder / IDENTITY_FILE)
    scores = _scores(rows, identity)
    spent = dict(zip(rows.metric, rows.value, strict=True))
    epsilon = spent.get("evaluation_epsilon", math.nan)
    site = Site(identity, scores, epsilon, spent.get("evaluation_delta", math.nan), folder)
    if scores.duplicated(["group", "metric"]).any() or not epsilon > 0:
        raise StudyError(f"{folder / RESULTS_FILE} has lost or gained rows. {_COPY_AGAIN}")
    if site.overall.empty:
        raise StudyError(
            f"{folder / RESULTS_FILE} has no scores of the model that {IDENTITY_FILE} names. If "
            f"the site has too few patients to show any, leave it out. {_COPY_AGAIN}"
        )
    return site


def _read_results(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise StudyError(f"{path} is missing, so the folder holds no report. {_COPY_AGAIN}")
    try:
        if not path.read_bytes().endswith(b"\n"):
            raise ValueError("The last line is cut short.")
        return results.read(path)
    except (ValueError, KeyError, AttributeError, TypeError, OverflowError, StudyError):
        raise StudyError(f"{path} is damaged, or is not a report's. {_COPY_AGAIN}") from None


def _read_identity(path: Path) -> Identity:
    if not path.is_file():
        raise StudyError(
            f"{path} is missing, so nothing says which model the report is of. {_COPY_AGAIN}"
        )
    try:
        return Identity.model_validate_json(path.read_bytes())
    except ValueError:
        raise StudyError(
            f"{path} is damaged, or comes from a later version of ehrstudy. {_COPY_AGAIN}"
        ) from None


def _scores(rows: pd.DataFrame, identity: Identity) -> pd.DataFrame:
    """The rows that are the model's own scores, without curves, predictors or compared models."""
    is_score = rows.metric.isin(score_names(identity.horizons))
    return rows.loc[
        is_score & (rows.model == identity.name) & (rows.setting == ""), results.COLUMNS
    ]


def _require_same_question(first: Identity, second: Identity, pair: str) -> None:
    if first.validation != second.validation:
        raise StudyError(
            f"Of {pair}, one is an internal validation, on the patients that the model was "
            "developed on, and one is external. Leave the internal one out."
        )
    if (first.model, first.name) != (second.model, second.name):
        raise StudyError(
            f"{pair} are reports of different models. Send one saved model to every site, and "
            "evaluate it there without fitting or updating it."
        )
    if first.about != second.about:
        raise StudyError(
            f"{pair} answer different questions. The first says: {first.about} The second says: "
            f"{second.about} Evaluate one saved model at every site."
        )
    if first.competing != second.competing:
        raise StudyError(
            f"{pair} answer different questions: only one of them counts competing events as "
            "such. Evaluate both in the same way."
        )
    if first.horizons != second.horizons or list(first.horizons)[:1] != list(second.horizons)[:1]:
        first_list, second_list = (", ".join(it.horizons) or "none" for it in (first, second))
        raise StudyError(
            f"{pair} have different horizons ({first_list} against {second_list}). Evaluate with "
            "the same --horizons, in the same order, at every site."
        )


def _are_one_report(first: Site, second: Site) -> bool:
    """Whether they are one folder, or agree on every score and count to the digits that are shared.

    Intervals are not compared, since another seed changes them.
    """
    if first.folder and second.folder and first.folder.samefile(second.folder):
        return True
    both = first.overall.join(second.overall, how="inner", rsuffix="_other")
    both = both.dropna(subset=["value", "value_other"])
    steps = np.fmax(both.value.abs(), both.value_other.abs()).map(rounding_step)
    scores_agree = (both.value - both.value_other).abs() <= 0.51 * steps
    counts_differ = (both.patients - both.patients_other).abs().astype(float) > _COUNT_MARGIN
    return len(both) >= _FEWEST_MATCHES and scores_agree.all() and not counts_differ.any()
