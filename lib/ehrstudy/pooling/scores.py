"""Each score at every site, with its meta-analysis, and as rows of results.csv."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ehrstudy.errors import StudyError
from ehrstudy.metrics.registry import METRICS
from ehrstudy.pooling import meta_analysis
from ehrstudy.pooling.meta_analysis import Interval, MetaAnalysis
from ehrstudy.pooling.sites import CHAPTER, Site, score_names
from ehrstudy.report import results


@dataclass(frozen=True, eq=False)
class PooledScore:
    """One score of one group of patients, across the sites.

    Attributes:
        name: Its name in results.csv, which is the ``metric`` and any ``horizon`` but the main one.
        by_site: Each site's ``value``, ``low``, ``high``, counts and ``weight``. The weight is NaN
            where the site's score could not be used.
        analysis: None if fewer than two sites' scores could be used.
    """

    name: str
    metric: str
    horizon: str
    group: str
    by_site: pd.DataFrame
    analysis: MetaAnalysis | None

    @property
    def heading(self) -> str:
        """The score in a reader's words."""
        by_horizon = f" by {self.horizon}" if self.horizon else ""
        return METRICS[self.metric].heading + by_horizon

    @property
    def used(self) -> pd.DataFrame:
        """The rows of ``by_site`` that the analysis rests on."""
        return self.by_site.dropna(subset="weight")


def pool_scores(sites: dict[str, Site]) -> list[PooledScore]:
    """Every score that any site reports: of everyone, and of the subgroups that all sites have."""
    first = next(iter(sites.values()))
    rows = pd.concat(site.scores.assign(site=name) for name, site in sites.items())
    numbers = rows.set_index("site")[["value", "low", "high", *results.COUNTS]].astype(float)
    shared_groups = [
        group
        for group in first.scores.group.unique()
        if rows.site[rows.group == group].nunique() == len(sites)
    ]
    scores = []
    for group in shared_groups:
        for name, (metric, horizon) in score_names(first.identity.horizons).items():
            reported = numbers[((rows.group == group) & (rows.metric == name)).to_numpy()]
            if len(reported):
                by_site, analysis = _analyse(reported.reindex(list(sites)), metric)
                scores.append(PooledScore(name, metric, horizon, group, by_site, analysis))
    if not any(score.analysis for score in scores if score.group == "all"):
        raise StudyError(
            "No score has a value and an interval at two or more of these sites. A report has none "
            "if it has too few events, too small an epsilon, or no resamples. Add larger sites, or "
            "evaluate again."
        )
    return scores


def _analyse(by_site: pd.DataFrame, metric: str) -> tuple[pd.DataFrame, MetaAnalysis | None]:
    """The sites' scores with their weights, and the meta-analysis."""
    scale = meta_analysis.scale_of(metric)
    intervals = [Interval(row.value, row.low, row.high) for row in by_site.itertuples()]
    effects, variances = np.transpose(
        [meta_analysis.effect_and_variance(interval, scale) for interval in intervals]
    )
    usable = np.isfinite(effects)
    if usable.sum() < 2:
        return by_site.assign(weight=np.nan), None
    analysis = meta_analysis.random_effects(effects[usable], variances[usable], scale)
    return by_site.assign(weight=pd.Series(analysis.weights, by_site.index[usable])), analysis


def result_rows(sites: dict[str, Site], scores: list[PooledScore]) -> pd.DataFrame:
    """The rows of results.csv: the pooled figures first, and then each site's as a group.

    The pooled guarantee is the weakest of the sites', since a patient is at only one of them.
    """
    reported = pd.concat(site.overall for site in sites.values())
    labels = {"chapter": CHAPTER}
    for name in ("dataset", "task", "model"):
        labels[name] = reported[name].iloc[0] if reported[name].nunique() == 1 else ""
    epsilon = max(site.epsilon for site in sites.values())
    delta = np.max([site.delta for site in sites.values()])
    pooled = [*_guarantee(epsilon, delta), *(row for it in scores for row in _pooled_rows(it))]
    tables = [results.tidy(pooled, epsilon=epsilon, **labels)]
    for name, site in sites.items():
        rows = [*_guarantee(site.epsilon, site.delta), *_site_rows(name, scores)]
        tables.append(results.tidy(rows, group=name, epsilon=site.epsilon, **labels))
    return results.combine(tables)


def _guarantee(epsilon: float, delta: float) -> Iterator[dict[str, Any]]:
    yield {"metric": "evaluation_epsilon", "value": epsilon}
    if np.isfinite(delta):
        yield {"metric": "evaluation_delta", "value": delta}


def _pooled_rows(score: PooledScore) -> Iterator[dict[str, Any]]:
    analysis, group = score.analysis, {"group": score.group}
    if analysis is None:
        yield {"metric": score.name, "value": np.nan, **group}
        return
    counts = score.used[results.COUNTS].sum(skipna=False).to_dict()
    yield {"metric": score.name, **analysis.mean._asdict(), **counts, **group}
    yield {"metric": f"new_site_{score.name}", **analysis.prediction._asdict(), **group}
    statistics = {
        "sites": len(score.used),
        "tau": analysis.tau,
        "i_squared": analysis.i_squared,
        "q": analysis.q,
        "q_p_value": analysis.p_value,
    }
    for prefix, value in statistics.items():
        yield {"metric": f"{prefix}_{score.name}", "value": value, **group}


def _site_rows(site: str, scores: list[PooledScore]) -> Iterator[dict[str, Any]]:
    for score in scores:
        if score.group == "all":
            row = score.by_site.loc[site].to_dict()
            weight = row.pop("weight")
            yield {"metric": score.name, **row}
            if np.isfinite(weight):
                yield {"metric": f"weight_{score.name}", "value": weight}
