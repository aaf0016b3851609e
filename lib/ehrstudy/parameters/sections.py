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
    """Whose records to study, and how often to repeat a fit or a measurement."""

    data: str | None = Field(
        None, min_length=1, description="Your own table, or folder of records."
    )
    saved_model: str | None = Field(None, description="The model that the report is about.")
    groups: list[str] = Field([], description="Columns by which to report your own question.")
    thresholds: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [],
        max_length=10,
        description="Risks at which you would act, such as 0.2. A report gives the sensitivity, "
        "specificity and predictive values at each.",
    )
    compare: list[Annotated[str, Field(min_length=1)]] = Field(
        [],
        description="Columns that hold an existing score, or folders of saved models, which a "
        "report compares with the model.",
    )
    min_count: int = Field(
        11,
        ge=0,
        description="The smallest count that evaluate and fit --report show. With 0, counts are "
        "exact. A run always keeps to 11.",
    )
    ledger: str | None = Field(
        None,
        min_length=1,
        description="The file of all that your data have spent; by default, one for their path.",
    )
    budget: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=True,
        description="Refuse whatever would take the ledger's total epsilon past this. The ledger "
        "keeps it until you give another; inf lifts it.",
    )
    seed: int = Field(
        0, ge=0, lt=2**31, description="First seed. Private fits to your own records ignore it."
    )
    seeds: int = Field(5, ge=1, le=100, description="Fits behind a headline result, at most.")
    resamples: int = Field(
        1000, ge=20, le=100_000, description="Resamples of patients behind each 95% interval."
    )
    side_by_side: int = Field(
        1, ge=1, description="Chapters to execute at once, at most. They share the cores."
    )


class CohortsSection(Section):
    """The built-in cohorts."""

    described_datasets: list[Dataset] = Field(
        ["nafld", "nhanes", "physionet2012"],
        min_length=1,
        description="The built-in datasets that the preprocessing chapter describes.",
    )
    nhanes_ages: list[int] = Field(
        [30, 74],
        min_length=2,
        max_length=2,
        description="Youngest and oldest age in NHANES's cohort for a coded outcome.",
    )
    simulated_patients: int = Field(
        10_000, ge=0, le=1_000_000, description="Outpatients in the simulated records."
    )
    simulated_stays: int = Field(
        2_000, ge=0, le=100_000, description="ICU stays in the simulated records."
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
    """The cohorts, sizes and budgets of Deep Survival Analysis."""

    survival_datasets: list[Literal["nafld", "nhanes", "simulated"]] = Field(
        ["nafld", "nhanes"], min_length=1, description="Records for the survival chapters."
    )
    folds: int = Field(3, ge=2, le=20, description="Folds of cross-validation for survival models.")
    latents: Latents = Field(25, description="K, the latents of the default survival model.")
    latent_grid: list[Latents] = Field(
        [5, 10, 25, 50, 75, 100],
        min_length=1,
        description="The values of K in the survival paper's Table 1.",
    )
    depth: int = Field(2, ge=1, le=10, description="Layers of the deep exponential family.")
    survival_steps: int = Field(1000, ge=1, description="Steps of the default survival model.")
    survival_seeds: int = Field(
        3, ge=1, le=100, description="Seeds for the default survival model, if fewer than `seeds`."
    )
    paper_steps: int = Field(
        6000, ge=1, description="Steps of the survival model as printed, for its headline result."
    )
    side_steps: int = Field(
        400, ge=1, description="Steps of the survival model as printed, in grids and the ablation."
    )
    hidden_shares: list[Share] = Field(
        [0.3, 0.6], description="Shares of the values to hide, in the chapter on the deep model."
    )
    code_shares: list[Share] = Field(
        [0.0, 0.5], description="Shares of the codes to keep, in the chapter on the deep model."
    )
    known_shares: list[Share] = Field(
        [0.1, 0.3], description="Shares of the outcomes to keep, in the chapter on the deep model."
    )
    imputations: int = Field(
        5, ge=1, le=100, description="Completed copies of the data in multiple imputation."
    )
    survival_epsilon: Epsilon = Field(3.0, description="Target of the private survival model.")
    survival_epsilons: list[Epsilon] = Field(
        [0.25, 1.0, 8.0], description="Other targets along the private survival model's frontier."
    )


class PrivacySection(Section):
    """Which classifiers to fit, and what privacy they must give."""

    epsilon: Epsilon = Field(
        1.0,
        description="Target of a private fit or evaluation; in the book, of logistic regression.",
    )
    clip: float = Field(1.0, gt=0, le=1e6, description="Clip norm of the level High.")
    noise: float = Field(1.0, ge=0, le=1e4, description="Noise multiplier of the level High.")
    network_epsilon: Epsilon = Field(3.0, description="Target of the private GRU-D.")
    epsilons: list[Epsilon] = Field(
        [0.25, 0.5, 1.0, 2.0, 4.0, 8.0], min_length=1, description="Targets along the frontier."
    )
    delta: float | None = Field(
        None,
        gt=0,
        lt=0.01,
        description="Unless given, 1e-5; on your own records, at most a tenth of 1 / patients.",
    )
    private: bool = Field(True, description="Whether the saved classifier is the private one.")
    compare_private: list[Literal["lr", "dsa"]] = Field(
        [],
        description="The private models that join the comparison on your own question. A run "
        "adds lr if you give epsilon, and dsa if you give survival_epsilon.",
    )
    privacy_datasets: list[Dataset] = Field(
        ["physionet2012", "nhanes", "simulated"],
        min_length=1,
        description="Records for the privacy paper's tables.",
    )
    mortality_datasets: list[Dataset] = Field(
        ["physionet2012", "nhanes"],
        min_length=1,
        description="Records for the causes of lost utility and for the default private recipe.",
    )
    tasks: list[Literal["mortality", "long_stay", "intervention"]] = Field(
        ["mortality", "long_stay", "intervention"], min_length=1, description="Tasks to predict."
    )
    networks: list[Literal["grud", "cnn"]] = Field(
        ["grud", "cnn"], description="Neural networks to fit beside logistic regression."
    )
    network_seeds: int = Field(
        3, ge=1, le=100, description="Seeds for networks and boosting, if fewer than `seeds`."
    )
    periods: int = Field(
        6, ge=0, description="Latest true years of care to test; 0 for one random held-out set."
    )
    effort: float = Field(
        1.0,
        gt=0,
        le=100,
        description="Multiplies the epochs of networks and of the paper's levels.",
    )
    prevalences: list[Annotated[float, Field(gt=0, le=0.5)]] = Field(
        [0.03, 0.07, 0.15, 0.3, 0.5], min_length=2, description="Death rates in the sweep."
    )
    canaries: int = Field(2000, ge=200, le=10_000, description="Canaries in each audit.")


class InfluenceSection(Section):
    """Whose influence to measure, and how hard to test it."""

    influence_datasets: list[str] = Field(
        ["physionet2012", "nhanes"],
        min_length=1,
        description="Built-in cohorts of the influence chapter.",
    )
    influence_group: str = Field(
        "race", min_length=1, description="Column of the patients table that names their groups."
    )
    influence_pair: list[str] = Field(
        ["White", "Black"],
        min_length=2,
        max_length=2,
        description="Majority and minority to compare; the two largest groups if either is absent.",
    )
    influence_shuffles: int = Field(
        400, ge=100, le=100_000, description="Shuffles of the group labels behind each null."
    )
    influence_refits: int = Field(
        200, ge=20, le=100_000, description="Patients left out one at a time to check the formula."
    )
    planted_effect: float = Field(
        1.0, gt=0, le=5, description="Extra log-odds of death planted in one simulated group."
    )
    planted_stays: int = Field(
        8000, ge=1000, le=100_000, description="Simulated stays in the test of a planted effect."
    )
