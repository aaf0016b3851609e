"""The parameters of the chapters, a class for each table of the manual."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Dataset = Literal["nafld", "nhanes", "physionet2012", "simulated"]
Epsilon = Annotated[float, Field(ge=0.01, le=100)]
Latents = Annotated[int, Field(ge=3, le=500)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """A group of parameters whose defaults are those of the published study.

    Unknown names and non-finite numbers are refused. Text is converted to the declared type
    (``"false"`` to ``False``), but a number is never converted to text, because the code ``0410``
    has lost its zero by then. A field's ``description`` is its entry in the manual.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class CommonSection(Section):
    """The data to study, the report, the privacy ledger, and the number of repetitions."""

    data: str | None = Field(
        None, min_length=1, description="The path of your own table, or of your folder of records."
    )
    saved_model: str | None = Field(
        None, description="The folder of the saved model that the report chapter validates."
    )
    groups: list[str] = Field(
        [],
        description="Columns that divide the patients into subgroups, such as sex,site. The model "
        "is scored in each subgroup.",
    )
    thresholds: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [],
        max_length=10,
        description="The risks at which you would act, such as 0.2. The report gives the "
        "sensitivity, specificity and predictive values at each of them.",
    )
    compare: list[Annotated[str, Field(min_length=1)]] = Field(
        [],
        description="What to compare the model with: columns that hold an existing risk score, or "
        "the folders of other saved models.",
    )
    min_count: int = Field(
        11,
        ge=0,
        description="The smallest count of patients that the report of evaluate or fit --report "
        "may show; 11 by default. With 0, all counts are exact. The run command always uses 11.",
    )
    ledger: str | None = Field(
        None,
        min_length=1,
        description="The ledger file, which records the privacy spent on these patients. By "
        "default, each path of data has its own ledger in your settings folder.",
    )
    budget: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=True,
        description="The largest total epsilon that the ledger may reach. Work that would exceed "
        "it is refused. The ledger remembers this limit until you give another; inf removes it.",
    )
    seed: int = Field(
        0,
        ge=0,
        lt=2**31,
        description="The random seed, or the first of several. The privacy noise for your own "
        "data never depends on it.",
    )
    seeds: int = Field(
        5,
        ge=1,
        le=100,
        description="The largest number of fits, each with its own seed, behind a main result.",
    )
    resamples: int = Field(
        1000,
        ge=20,
        le=100_000,
        description="The number of bootstrap resamples of patients behind each 95% interval.",
    )
    side_by_side: int = Field(
        1,
        ge=1,
        description="The largest number of chapters to execute at once. They share the cores.",
    )


class CohortsSection(Section):
    """The built-in datasets, which a run uses unless you give your own data."""

    described_datasets: list[Dataset] = Field(
        ["nafld", "nhanes", "physionet2012"],
        min_length=1,
        description="The built-in datasets that the preprocessing chapter describes.",
    )
    nhanes_ages: list[int] = Field(
        [30, 74],
        min_length=2,
        max_length=2,
        description="The youngest and the oldest age in the NHANES cohort, when the outcome is a "
        "diagnosis.",
    )
    simulated_patients: int = Field(
        10_000,
        ge=0,
        le=1_000_000,
        description="The number of outpatients in the simulated records.",
    )
    simulated_stays: int = Field(
        2_000, ge=0, le=100_000, description="The number of ICU stays in the simulated records."
    )

    @field_validator("nhanes_ages")
    @classmethod
    def _youngest_first(cls, ages: list[int]) -> list[int]:
        if ages[0] > ages[1]:
            raise ValueError("the youngest age comes first")
        return ages

    def source_settings(self, name: str) -> dict[str, Any]:
        """The settings with which `ehrprep.sources.load` reads the named source."""
        settings: dict[str, dict[str, Any]] = {
            "nhanes": {"ages": tuple(self.nhanes_ages)},
            "simulated": {"patients": self.simulated_patients, "stays": self.simulated_stays},
        }
        return settings.get(name, {})


class SurvivalSection(Section):
    """The datasets, model sizes and privacy budgets of the survival chapters."""

    survival_datasets: list[Literal["nafld", "nhanes", "simulated"]] = Field(
        ["nafld", "nhanes"],
        min_length=1,
        description="The built-in datasets that the survival chapters use.",
    )
    folds: int = Field(
        3, ge=2, le=20, description="The number of cross-validation folds for survival models."
    )
    latents: Latents = Field(
        25, description="The number of latent variables, K, in the default survival model."
    )
    latent_grid: list[Latents] = Field(
        [5, 10, 25, 50, 75, 100],
        min_length=1,
        description="The numbers of latent variables to try when repeating Table 1 of the "
        "survival paper.",
    )
    depth: int = Field(
        2, ge=1, le=10, description="The number of layers in the deep exponential family."
    )
    survival_steps: int = Field(
        1000, ge=1, description="The number of training steps of the default survival model."
    )
    survival_seeds: int = Field(
        3,
        ge=1,
        le=100,
        description="The number of seeds for the default survival model, if that is fewer than "
        "`seeds`.",
    )
    paper_steps: int = Field(
        6000,
        ge=1,
        description="The number of training steps of the survival paper's own model, for its main "
        "result.",
    )
    side_steps: int = Field(
        400,
        ge=1,
        description="The number of training steps of the survival paper's own model, in the grids "
        "of settings and in the ablation.",
    )
    survival_epsilon: Epsilon = Field(
        3.0, description="The privacy budget of the private survival model."
    )
    hidden_shares: list[Share] = Field(
        [0.3, 0.6], description="The shares of values to hide, in the chapter on the deep model."
    )
    code_shares: list[Share] = Field(
        [0.0, 0.5], description="The shares of codes to keep, in the chapter on the deep model."
    )
    known_shares: list[Share] = Field(
        [0.1, 0.3], description="The shares of outcomes to keep, in the chapter on the deep model."
    )
    imputations: int = Field(
        5, ge=1, le=100, description="The number of completed tables in multiple imputation."
    )
    survival_epsilons: list[Epsilon] = Field(
        [0.25, 1.0, 8.0],
        description="Other values of epsilon at which to fit the private survival model, to show "
        "how its accuracy depends on privacy.",
    )


class PrivacySection(Section):
    """The classifiers that the privacy chapters fit, and their privacy budgets."""

    epsilon: Epsilon = Field(
        1.0,
        description="The privacy budget, such as 1; smaller is more private. A command is "
        "differentially private only if you give it. In the book's chapters, it is the budget of "
        "the private logistic regression.",
    )
    clip: float = Field(
        1.0,
        gt=0,
        le=1e6,
        description="The clipping norm of the gradients at the privacy paper's level High.",
    )
    noise: float = Field(
        1.0, ge=0, le=1e4, description="The noise multiplier at the privacy paper's level High."
    )
    network_epsilon: Epsilon = Field(
        3.0, description="The privacy budget of the private GRU-D network."
    )
    epsilons: list[Epsilon] = Field(
        [0.25, 0.5, 1.0, 2.0, 4.0, 8.0],
        min_length=1,
        description="The values of epsilon at which to fit private classifiers, to show how their "
        "accuracy depends on privacy.",
    )
    delta: float | None = Field(
        None,
        gt=0,
        lt=0.01,
        description="The delta of the privacy guarantee. By default it is 1e-5 or, on your own "
        "data, one tenth of 1 / patients if that is smaller.",
    )
    private: bool = Field(
        True, description="Whether the classifier that a run saves is the private one."
    )
    compare_private: list[Literal["lr", "dsa"]] = Field(
        [],
        description="The private models to include when a run compares models on your own "
        "question. By default, lr is included if you give epsilon, and dsa if you give "
        "survival_epsilon.",
    )
    privacy_datasets: list[Dataset] = Field(
        ["physionet2012", "nhanes", "simulated"],
        min_length=1,
        description="The built-in datasets on which the privacy paper's tables are repeated.",
    )
    mortality_datasets: list[Dataset] = Field(
        ["physionet2012", "nhanes"],
        min_length=1,
        description="The built-in datasets for the chapters on why privacy costs accuracy and on "
        "the default private classifier.",
    )
    tasks: list[Literal["mortality", "long_stay", "intervention"]] = Field(
        ["mortality", "long_stay", "intervention"],
        min_length=1,
        description="The privacy paper's prediction tasks to repeat.",
    )
    networks: list[Literal["grud", "cnn"]] = Field(
        ["grud", "cnn"], description="The neural networks to fit, as well as logistic regression."
    )
    network_seeds: int = Field(
        3,
        ge=1,
        le=100,
        description="The number of seeds for neural networks and boosting, if that is fewer than "
        "`seeds`.",
    )
    periods: int = Field(
        6,
        ge=0,
        description="How many of the latest years of care to use as test sets, where the records "
        "have real dates. With 0, there is one random test set instead.",
    )
    effort: float = Field(
        1.0,
        gt=0,
        le=100,
        description="A factor that multiplies the training epochs of the neural networks, and of "
        "the models at the privacy paper's levels of privacy.",
    )
    prevalences: list[Annotated[float, Field(gt=0, le=0.5)]] = Field(
        [0.03, 0.07, 0.15, 0.3, 0.5],
        min_length=2,
        description="The death rates to try in the experiment that varies how rare the outcome is.",
    )
    canaries: int = Field(
        2000,
        ge=200,
        le=10_000,
        description="The number of canaries in each privacy audit. A canary is a planted record "
        "that the audit tries to detect.",
    )


class InfluenceSection(Section):
    """The groups of patients that the influence chapter compares, and the size of its tests."""

    influence_datasets: list[str] = Field(
        ["physionet2012", "nhanes"],
        min_length=1,
        description="The built-in datasets that the influence chapter uses.",
    )
    influence_group: str = Field(
        "race",
        min_length=1,
        description="The column of the patients table that holds each patient's group.",
    )
    influence_pair: list[str] = Field(
        ["White", "Black"],
        min_length=2,
        max_length=2,
        description="The majority group and the minority group to compare. If either is absent, "
        "the two largest groups are compared.",
    )
    influence_shuffles: int = Field(
        400,
        ge=100,
        le=100_000,
        description="The number of shuffles of the group labels in each permutation test.",
    )
    influence_refits: int = Field(
        200,
        ge=20,
        le=100_000,
        description="The number of patients to leave out, one at a time, to check the influence "
        "formula against refitted models.",
    )
    planted_effect: float = Field(
        1.0,
        gt=0,
        le=5,
        description="The log odds of death that are added in one simulated group, to test whether "
        "a known effect is found.",
    )
    planted_stays: int = Field(
        8000,
        ge=1000,
        le=100_000,
        description="The number of simulated ICU stays in that test of a known effect.",
    )
