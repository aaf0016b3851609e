"""The chapter's own functions, on simulated stays and real fits."""

from dataclasses import replace

import numpy as np
import pytest

from ehrprep import sources
from ehrprep.errors import DataError, Unsupported
from ehrprep.presets import windows
from ehrstudy.influence import agreement
from ehrstudy.metrics import Bootstrap
from tools.chapter import definitions

PAIR = ["White", "Black"]


@pytest.fixture(scope="module")
def chapter():
    return definitions("influence")


@pytest.fixture(scope="module")
def stays():
    records = sources.load("simulated", patients=0, stays=2000, prevalence=0.25, group_effect=3.0)
    return windows(records, "mortality").firsts()


@pytest.fixture(scope="module")
def people(chapter, stays):
    return chapter.grouped(stays, "race", PAIR)


@pytest.fixture(scope="module")
def contrasts(chapter, people):
    return chapter.contrasts_of(people, "race", PAIR)[0]


@pytest.fixture(scope="module")
def measured(chapter, stays, people, contrasts):
    test = people.test.to_numpy()
    return [chapter.measure(stays, test, contrasts, level, 0, 100) for level in ("none", "high")]


def by_ward(chapter, stays, wards):
    stays = replace(stays, patients=stays.patients.assign(ward=wards))
    people = chapter.grouped(stays, "ward", PAIR)
    return people, *chapter.contrasts_of(people, "ward", PAIR)


@pytest.mark.parametrize("public", [True, False])
def test_retraining_repeats_the_noise_but_a_users_fits_do_not(chapter, stays, people, public):
    job = replace(stays, public=public), people.test.to_numpy(), "high", 0
    (_, first, rise_without), (_, second, _) = (chapter.influence_of(*job) for _ in range(2))
    assert not rise_without(np.zeros(len(first.train), bool)).any()
    assert np.array_equal(first.coefficients, second.coefficients) == public


def test_the_design_and_coefficients_are_the_classifiers(chapter, stays, people):
    test = people.test.to_numpy()
    model, influence, _ = chapter.influence_of(stays, test, "high", 0)
    risks = influence.test.risks(influence.coefficients)
    assert risks == pytest.approx(model.predict_proba(stays)[test, 1], abs=1e-5)


def test_only_a_private_model_leaves_a_gradient_or_clips(measured):
    none, high = measured
    assert none.leftover_norm < 1e-9 < 0.01 < high.leftover_norm
    assert high.clipped and not none.clipped


def test_clipped_gradients_forecast_private_retraining_better(chapter, measured):
    none, high = measured
    once, tail = Bootstrap(len(none.risks), 0), chapter.TAIL
    plain, clipped = (
        agreement(forecast[tail], high.retrained[tail], once)[1].value
        for forecast in (high.formula, high.clipped_formula)
    )
    assert abs(np.log(clipped)) < abs(np.log(plain))
    for name, true in none.retrained.items():
        assert agreement(none.formula[name], true, once)[0].value > 0.7


def test_a_planted_effect_stands_out_from_the_shuffles(measured, contrasts):
    title = contrasts[-1].title
    for model in measured:
        assert model.sums[title].Black.std(ddof=0) > np.quantile(model.null[title][:, 1], 0.99)


def test_the_ratios_agree_with_the_sums(chapter, measured, contrasts):
    high, on_black = measured[1], contrasts[-1]
    sums = high.sums["White : Black on Black"]
    ratios = chapter.spread_ratios([high], on_black, Bootstrap(len(sums), 0))
    assert len(sums) == on_black.among.sum()
    assert ratios["formula"].value == pytest.approx(sums.White.std() / sums.Black.std())


def test_any_column_can_group_and_small_groups_are_pooled(chapter, stays):
    wards = np.repeat(["b", "all", "one patient's", None], [900, 500, 1, 1500])[: len(stays.label)]
    people, contrasts, _ = by_ward(chapter, stays, wards)
    assert set(people.group) == {"all (group)", "b", chapter.REST}
    assert [each.on for each in contrasts] == ["all", "b", "all (group)"]


@pytest.mark.parametrize(
    ("rare", "reason"), [(0, "not recorded for two groups"), (40, "fewer than 11 test deaths")]
)
def test_groups_that_cannot_be_compared_say_why(chapter, stays, rare, reason):
    _, contrasts, obstacle = by_ward(chapter, stays, np.arange(len(stays.label)) < rare)
    assert [each.title for each in contrasts] == ["survived : died on all"]
    assert reason in obstacle


def test_an_unknown_column_and_too_few_deaths_are_errors(chapter, stays):
    with pytest.raises(DataError, match=r"influence_group.*race"):
        chapter.grouped(stays, "rase", PAIR)
    with pytest.raises(Unsupported, match="no events"):
        chapter.grouped(replace(stays, label=0 * stays.label), "race", PAIR)
