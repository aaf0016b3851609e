"""Each case in words, for the page on performance."""

HEADLINES = (
    "command_fit_1x",
    "command_fit_default",
    "command_private_fit_1x",
    "command_predict_1x",
    "command_evaluate_1x",
    "diabetes_spline",
    "dsa_million",
    "study_quick",
)
"""The cases with which the page opens."""

_MODELS = {"lr": "logistic regression", "grud": "GRU-D", "cnn": "CNN"}
_COMMANDS = ("check", "fit", "predict", "evaluate", "export", "update", "pool", "synthesize")
_CHAPTERS = ("preprocessing", "survival", "private_models", "influence")
_TITLES = {
    "diabetes_spline": "`fit` of the default classifier to 81,000 hospital stays",
    "diabetes_boosting": "`fit` of boosted trees to the same stays",
    "cox_fit": "`fit` of a Cox model to 5,000 rows",
    "cox_predict": "`predict` with that Cox model",
    "many_levels": "`fit` to 500,000 rows with a column of 100,000 levels",
    **{f"command_{it}": f"`{it}` with the spline model, at ten times the rows" for it in _COMMANDS},
    "command_check": "`check` of a table, at ten times the rows",
    "command_synthesize": "`synthesize`, at ten times the rows",
    "command_private_fit": "A private `fit`, at ten times the rows",
    "command_fit_wide": "`fit` of the spline model, at ten times the columns",
    "command_fit_1x": "`fit` of the spline model to 5,000 rows",
    "command_fit_default": "`fit` of the default survival model to 5,000 rows",
    "command_private_fit_1x": "A private `fit` to 5,000 rows",
    "command_predict_1x": "`predict` with the spline model for 5,000 rows",
    "command_evaluate_1x": "`evaluate` on 5,000 rows, with its report",
    "dsa_million": "The default survival model, fitted to a million rows in Python",
    "private_million": "A private classifier, fitted to a million rows",
    "layout_dates": "A million rows, with dates of entry and exit",
    "layout_ages": "A million rows, with delayed entry",
    "layout_weights": "A million rows, with sampling weights",
    "dsa_cohorts_first": "First fits of the default survival model to eight cohorts",
    "spline_cohorts": "The spline model, fitted to eight cohorts",
    "dsa_cohorts_forest": "Later fits of the default to eight cohorts, beside a forest",
    "dsa_cohorts_boost": "The same, beside SurvivalBoost",
    **{
        f"grow_{it}": f"A fit and its scores, at ten times the {it}"
        for it in ("rows", "columns", "levels", "horizons")
    },
    "read_records": "Reading three million events",
    "read_semicolons": "Reading events with semicolons and decimal commas",
    "read_windows": "Reading events in Windows-1252",
    "read_bad_cell": "Reading events with one unreadable cell",
    "read_table": "Reading a table of a million rows",
    "question_full": "Building a readmission cohort from 30 million events",
    "mimic_read": "Reading 30 million rows of MIMIC",
    "mimic_read_100m": "Reading 100 million rows of MIMIC",
    **{
        f"dp_{key}_{batch}": f"Private {model}, in batches of {batch:,}"
        for key, model in _MODELS.items()
        for batch in (64, 1024)
    },
    "dp_grid": "Ten private logistic regressions together",
    "influence": "Influence, at a third of the paper's size",
    "influence_full": "Influence, at the paper's size",
    "influence_full_peers": "Influence, at the paper's size",
    "concordance": "Concordance of 500,000 rows",
    "dsa_train": "Training the survival network at the paper's width",
    "full_size_default": "The default survival model on 313,000 patients' records",
    "full_size_paper": "The paper's survival model on the same records",
    "step_simulate": "Simulating records",
    "step_read": "Reading records",
    "step_months": "Building monthly rows",
    "step_windows": "Building ICU windows",
    "step_survival": "The default survival model on records",
    "step_baselines": "Cox regression and boosting on records",
    "step_private_survival": "The private survival model on records",
    **{f"step_private_{key}": f"Private {model} on records" for key, model in _MODELS.items()},
    "step_influence": "Influence of groups",
    "step_intervals": "Bootstrap intervals",
    "step_table_dsa": "The default survival model and its scores on a table",
    "step_table_cox": "A Cox model and its scores on a table",
    "use_library": "A script that builds cohorts",
    **{f"use_papermill_{it}": f"The chapter `{it}` through papermill" for it in _CHAPTERS},
    **{f"use_run_{it}": f"The chapter `{it}` through `run`" for it in _CHAPTERS},
    "use_book": "One chapter, and rendering the book",
    "use_check": "`check` of records",
    "use_predict": "`predict` on records",
    "study_quick": "`make run`, the quick study and its book",
    "study_published": "The published study and its book",
}


def title(case: str) -> str:
    """What a case times."""
    return _TITLES[case]
