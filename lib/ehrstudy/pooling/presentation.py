"""The sentences and tables of a pooled report. Every finding is computed from the scores."""

from collections.abc import Iterable, Iterator

import pandas as pd

from ehrstudy import plots
from ehrstudy.metrics.registry import METRICS
from ehrstudy.pooling import forest, meta_analysis
from ehrstudy.pooling.forest import spelled, spelled_ends
from ehrstudy.pooling.meta_analysis import Interval, MetaAnalysis
from ehrstudy.pooling.scores import PooledScore
from ehrstudy.pooling.sites import Site
from ehrstudy.privacy.statement import rounded_up, text
from ehrstudy.report.parts import CaptionedFigure, CaptionedTable, Part, Prose

_FEW_SITES = 5  # with fewer, the variance between sites is hardly known
_HETEROGENEITY_LEVEL = 0.1  # the usual level for Cochran's test, which has little power
_CLOSE_TO_ONE = 0.8, 1.25  # a calibration interval within these rules out a large error
_TITLES = {"discrimination": "Discrimination", "calibration": "Accuracy and calibration"}
# What it means on average if a score is below 1, and if it is above.
_MISCALIBRATED = {
    "expected_over_observed": (
        "the model predicts fewer events than happen",
        "the model predicts more events than happen",
    ),
    "calibration_slope": (
        "the risks are too extreme",
        "the risks differ too little between patients",
    ),
}
_METHOD = (
    "Each score is pooled by random-effects meta-analysis, on the scale that the table above "
    "gives. A site's standard error comes from its 95% interval, which in a private report "
    "includes the noise, and allows for the rounding of its value. The variance between sites is "
    "estimated by restricted maximum likelihood (REML). The confidence interval is Hartung and "
    "Knapp's, with a standard error that is never below the usual one. The prediction interval is "
    "for the true score at a new site that is like these; a small validation there will vary more. "
    "The method assumes that no patient is at two sites, and that none was used to fit the model."
)


def main_scores(scores: list[PooledScore]) -> list[PooledScore]:
    """The best-known pooled score of discrimination, and the two of calibration."""
    pooled = {score.name: score for score in scores if score.group == "all" and score.analysis}
    ranking = [name for name in ("auroc", "concordance") if name in pooled][:1]
    names = [*ranking, *(name for name in forest.PERFECT_AT_ONE if name in pooled)]
    return [pooled[name] for name in names or list(pooled)[:1]]


def findings(sites: dict[str, Site], scores: list[PooledScore]) -> list[str]:
    """The answer, as paragraphs of plain text."""
    main = main_scores(scores)
    patients, events = main[0].by_site[["patients", "events"]].sum(skipna=False)
    opening = f"The model was validated at {len(sites)} sites"
    if pd.notna(patients):
        opening += f", on about {patients:,.0f} patients"
        if pd.notna(events):
            by_horizon = f" by {main[0].horizon}" if main[0].horizon else ""
            opening += f", of whom about {events:,.0f} had the event{by_horizon}"
    paragraphs = [f"{opening}.", *(" ".join(_finding(score)) for score in main)]
    if (most := max(len(score.used) for score in main)) < _FEW_SITES:
        paragraphs.append(
            f"With only {most} sites, little is known of how much sites differ, so the pooled "
            "intervals are wide. Read each site's own scores as well."
        )
    return paragraphs


def _finding(score: PooledScore) -> Iterator[str]:
    analysis = score.analysis
    assert analysis is not None
    mean = spelled(analysis.mean).replace("(", "(95% confidence interval ")
    name = (
        "Calibration slope"
        if score.metric == "calibration_slope"
        else METRICS[score.metric].heading
    )
    by_horizon = f" by {score.horizon}" if score.horizon else ""
    yield f"{name}{by_horizon} averages {mean}{_meaning(score.metric, analysis.mean)}."
    yield f"At a new site, expect {spelled_ends(analysis.prediction)}."
    if analysis.p_value < _HETEROGENEITY_LEVEL:
        lowest, highest = score.used.value.idxmin(), score.used.value.idxmax()
        differ = "differ by more than chance" if analysis.p_value < 0.05 else "may differ"
        yield (
            f"The sites {differ} (I² {analysis.i_squared:.0%}): it is lowest at {lowest} and "
            f"highest at {highest}."
        )
    else:
        yield "The differences between the sites could be chance."
    if left_out := list(score.by_site.index.difference(score.used.index, sort=False)):
        yield f"This leaves out {_listed(left_out)}, for lack of a usable score and interval."


def _meaning(metric: str, mean: Interval) -> str:
    """A clause on what the confidence interval shows, or nothing."""
    if metric in ("auroc", "concordance"):
        if mean.low > 0.5:
            return ", so the model ranks patients better than chance"
        if mean.high < 0.5:
            return ", so the model ranks patients worse than chance"
        return ", which does not rule out chance (0.5)"
    if metric not in _MISCALIBRATED:
        return ""
    if mean.high < 1 or mean.low > 1:
        below, above = _MISCALIBRATED[metric]
        return f", so on average {below if mean.high < 1 else above}"
    if _CLOSE_TO_ONE[0] <= mean.low and mean.high <= _CLOSE_TO_ONE[1]:
        return ", which is close to the ideal of 1"
    return ", which rules out neither the ideal of 1 nor a large error"


def privacy(sites: dict[str, Site]) -> list[str]:
    """Whether the pooled report is differentially private, and whether it may be shared."""
    exact = [name for name, site in sites.items() if not site.is_private]
    if not exact:
        epsilon = rounded_up(max(site.epsilon for site in sites.values()))
        delta = max(site.delta for site in sites.values())
        return [
            "This whole report is differentially private for the patients scored in it, because "
            f"every site's report is: at epsilon {epsilon} and delta {delta:.2g} for a patient who "
            "is at one site only. Pooling spends no more privacy."
        ]
    if len(exact) == len(sites):
        sentences = ["This report is not differentially private, because no site's report is."]
    else:
        sentences = [
            "This report is not differentially private, because it uses exact scores from "
            f"{_listed(exact)}. The patients of the other sites keep their own reports' guarantees."
        ]
    if counted := [name for name, site in sites.items() if site.has_exact_counts]:
        sentences.append(
            f"The counts from {_listed(counted)} are not rounded as usual and may be small, so "
            "only the owner of this report's files can read them. Check them before sharing."
        )
    return sentences


def summary_table(scores: list[PooledScore], group: str = "all") -> pd.DataFrame:
    """For each pooled score of a group: its mean, its prediction interval, I² and the sites."""
    rows = {
        score.heading: {
            "Pooled (95% CI)": spelled(score.analysis.mean),
            "At a new site": spelled_ends(score.analysis.prediction),
            "I²": f"{score.analysis.i_squared:.0%}",
            "Sites": len(score.used),
        }
        for score in scores
        if score.analysis and score.group == group
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Score")


def opening(sites: dict[str, Site], scores: list[PooledScore]) -> list[Part]:
    """What the page says first: the model, the answer, and whether it is private."""
    identity = next(iter(sites.values())).identity
    first, *others = findings(sites, scores)
    model = f"**{text(plots.spelled('model', identity.name))}.** {text(identity.about)}"
    return [
        Prose(f"{model} {text(first)}"),
        Prose("\n".join(f"- {text(paragraph)}" for paragraph in others)),
        Prose(text(" ".join(privacy(sites)))),
    ]


def sections(sites: dict[str, Site], scores: list[PooledScore]) -> dict[str, list[Part]]:
    """The rest of the page, by the titles of its sections."""
    overall = [score for score in scores if score.group == "all"]
    parts: dict[str, list[Part]] = {
        "The pooled scores": list(_pooled_scores(overall)),
        "The sites": [_sites_table(sites, main_scores(scores)[0])],
        **{title: list(_forest_plots(overall, measures)) for measures, title in _TITLES.items()},
        "Subgroups": list(_subgroups(scores)),
        "Differences between the sites": list(_heterogeneity(overall)),
        "Method": [Prose(_METHOD)],
    }
    return {title: section for title, section in parts.items() if section}


def _pooled_scores(scores: list[PooledScore]) -> Iterator[Part]:
    yield Prose(
        "The pooled score is the average over sites. The range at a new site is a 95% prediction "
        "interval, which also allows for how much the sites differ."
    )
    yield CaptionedTable(summary_table(scores), "The pooled scores.")
    if unpooled := [score.heading for score in scores if not score.analysis]:
        yield Prose(f"Fewer than two sites have a usable value of {text(_listed(unpooled))}.")
    if any(score.analysis and len(score.used) < len(score.by_site) for score in scores):
        yield Prose(
            "Some scores rest on fewer than all the sites. A report withholds a score that rests "
            "on too few patients or events, and a private report has only some of the metrics."
        )


def _sites_table(sites: dict[str, Site], main: PooledScore) -> CaptionedTable:
    table = main.by_site[["patients", "events"]].round().astype("Int64").rename(columns=str.title)
    table["Differentially private"] = [
        f"yes, at epsilon {rounded_up(site.epsilon)} and delta {site.delta:.2g}"
        if site.is_private
        else "no"
        for site in sites.values()
    ]
    by_horizon = f" Events are those by {main.horizon}." if main.horizon else ""
    caption = f"The counts are as each report gives them; a dash marks a withheld one.{by_horizon}"
    return CaptionedTable(table.rename_axis("Site"), caption)


def _forest_plots(scores: list[PooledScore], measures: str) -> Iterator[Part]:
    """One figure for each horizon. A score over all follow-up goes with the main horizon."""
    pooled = [it for it in scores if it.analysis and METRICS[it.metric].measures == measures]
    if not pooled:
        return
    metrics = dict.fromkeys(score.metric for score in pooled)
    yield Prose(" ".join(METRICS[metric].explanation for metric in metrics))
    by_horizon: dict[str, list[PooledScore]] = {}
    for score in pooled:
        by_horizon.setdefault("" if score.name == score.metric else score.horizon, []).append(score)
    caption = (
        "A square is a site's score, larger if it has more weight, and its line is the 95% "
        "interval. The diamond is the pooled score with its confidence interval, and the bar is "
        "the prediction interval. An arrow marks an interval that runs off the plot."
    )
    for shown in by_horizon.values():
        yield CaptionedFigure(forest.figure(shown), caption, forest.alt(shown))


def _subgroups(scores: list[PooledScore]) -> Iterator[Part]:
    groups = dict.fromkeys(it.group for it in scores if it.analysis and it.group != "all")
    if groups:
        yield Prose("These are the groups that have the same name in every site's report.")
    for group in groups:
        yield CaptionedTable(summary_table(scores, group), f"The pooled scores of {group}.")


def _heterogeneity(scores: list[PooledScore]) -> Iterator[Part]:
    yield Prose(
        "Tau is the standard deviation of the sites' true scores, on the scale of the analysis. I² "
        "is the share of the variance that is between sites, and not from sampling or noise. A "
        "small p-value for Cochran's Q shows that the sites differ, but with few sites a large one "
        "does not show that they agree."
    )
    rows = {it.heading: _statistics(it.metric, it.analysis) for it in scores if it.analysis}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("Score")
    yield CaptionedTable(table, "Heterogeneity.", {"I²": ".0%", "Q": ",.1f"})


def _statistics(metric: str, analysis: MetaAnalysis) -> dict[str, object]:
    return {
        "Scale": meta_analysis.scale_of(metric).name,
        "Tau": analysis.tau,
        "I²": analysis.i_squared,
        "Q": analysis.q,
        "p-value": "under 0.001" if analysis.p_value < 0.001 else analysis.p_value,
    }


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
