"""The study's main findings in words, for the front page and the README."""

from typing import Any

import pandas as pd

from ehrstudy import plots, tables

# The front page's figure and its text both read these, so they have one baseline.
ARMS = {
    "No privacy": ("private_models", "baseline"),
    "The paper's High": ("privacy_causes", "high"),
    "Our recipe": ("private_models", "eps.*"),
}


def mortality(results: pd.DataFrame) -> pd.DataFrame:
    """Logistic regression's AUROC and level of risk in each `arm`, where they can be compared."""
    parts = [
        _rows(results, chapter, metric, "lr", setting).query("task == 'mortality'").assign(arm=arm)
        for arm, (chapter, setting) in ARMS.items()
        for metric in ("auroc", "expected_over_observed")
    ]
    rows = pd.concat(parts).groupby(["dataset", "arm"]).filter(lambda arm: len(arm) == 2)
    return rows.groupby("dataset").filter(lambda data: set(data.arm) > {"No privacy"})


def findings(results: pd.DataFrame) -> str:
    """Markdown with a question and its answer for each finding that the results hold."""
    answers = {
        "Does Deep Survival Analysis rank patients better than the Framingham score?": (
            _against_framingham(results)
        ),
        "Is our version better than the best of today's other models?": _against_rivals(results),
        "What does the paper's High privacy cost a model of death?": _cost(
            results, "The paper's High"
        ),
        "What does our own private recipe cost a model of death?": _cost(results, "Our recipe"),
    }
    return "\n\n".join(f"**{question}** {answer}" for question, answer in answers.items() if answer)


def _rows(
    results: pd.DataFrame, chapter: str, metric: str, model: str, setting: str = ".*"
) -> pd.DataFrame:
    wanted = {"chapter": chapter, "metric": metric, "model": model, "group": "all"}
    rows = results[(results[list(wanted)] == pd.Series(wanted)).all(axis=1)].dropna(subset="value")
    return rows[rows.setting.str.fullmatch(setting) & (rows.dataset != "simulated")]


def _against_framingham(results: pd.DataFrame) -> str:
    paper, ours = (
        _rows(results, "survival", "claim_beats_framingham", "dsa", setting)
        for setting in ("paper", "default")
    )
    if paper.empty or ours.empty:
        return ""
    everywhere = {
        (True, True): "Yes.",
        (False, True): "Only with our changes does it win on every dataset.",
    }
    answer = everywhere.get(
        ((paper.low > 0).all(), (ours.low > 0).all()), "Not clearly everywhere."
    )
    published, changed = "As the paper describes it, its", "With our changes, its"
    return f"{answer} {_leads(paper, published)} {_leads(ours, changed)}"


def _against_rivals(results: pd.DataFrame) -> str:
    rows = _rows(results, "survival_beyond", "target_above_best_baseline", "dsa")
    if rows.empty:
        return ""
    ahead = rows.low > 0
    answer = "Yes." if ahead.all() else "In part." if ahead.any() else "That is not shown."
    return f"{answer} {_leads(rows, 'Its')}"


def _leads(rows: pd.DataFrame, whose: str) -> str:
    """A difference is called a lead only where its interval excludes zero."""

    def clause(row: Any) -> str:
        word = "a lead" if row.low > 0 else "a loss" if row.high < 0 else "inconclusive"
        data = plots.spelled("dataset", row.dataset)
        return f"by {tables.interval(row, '+.3f', bound=0)} on {data}, which is {word}"

    clauses = map(clause, rows.itertuples())
    return f"{whose} concordance differs {'; and '.join(clauses)}."


def _cost(results: pd.DataFrame, arm: str) -> str:
    sentences, points = [], mortality(results)
    for dataset in points[points.arm == arm].dataset.unique():
        rows = points[points.dataset == dataset]
        found = rows.set_index(["arm", "metric"]).value
        auroc, level = found[:, "auroc"], found[:, "expected_over_observed"]
        epsilon = rows[rows.arm == arm].epsilon.max()
        sentences.append(
            f"On {plots.spelled('dataset', dataset)}, at ε = {epsilon:,.1f}, AUROC goes from "
            f"{auroc['No privacy']:.3f} to {auroc[arm]:.3f}, and the model predicts "
            f"{level[arm]:.2f} times the deaths ({level['No privacy']:.2f} without privacy)."
        )
    return " ".join(sentences)
