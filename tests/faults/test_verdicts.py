"""Low power is not evidence against a claim."""

import numpy as np
import pytest

from ehrstudy.metrics import Estimate
from tools.chapter import definitions


@pytest.fixture(scope="module")
def chapter():
    return definitions("influence")


def between(low, high):
    return Estimate((low + high) / 2, np.linspace(low, high, 201))


@pytest.mark.parametrize(
    ("formula", "shuffled", "retrained", "expected"),
    [
        ((1.8, 2.2), (0.9, 1.1), (1.2, 1.6), "supported"),
        ((0.5, 4.0), (0.9, 1.1), (0.5, 4.0), "inconclusive"),
        ((0.9, 1.3), (0.3, 0.7), (1.2, 1.6), "inconclusive"),
        ((1.8, 2.2), (0.5, 3.0), (1.2, 1.6), "inconclusive"),
        ((1.8, 2.2), (0.9, 1.1), (0.6, 1.2), "inconclusive"),
        ((0.5, 0.9), (0.2, 0.4), (1.2, 1.6), "not supported"),
        ((1.2, 1.6), (1.8, 2.2), (1.2, 1.6), "not supported"),
        ((1.8, 2.2), (0.9, 1.1), (0.5, 0.9), "not supported"),
        ((np.nan, np.nan), (0.9, 1.1), (1.2, 1.6), "not testable"),
    ],
)
def test_only_an_interval_rules_out_over_influence(chapter, formula, shuffled, retrained, expected):
    spans = {"formula": formula, "shuffled": shuffled, "retrained": retrained}
    rises = {way: between(*span) for way, span in spans.items()}
    assert chapter.over_influence(rises)[0] == expected


@pytest.mark.parametrize(
    ("span", "expected"),
    [((0.2, 0.8), "supported"), ((0.5, 3.0), "inconclusive"), ((1.2, 3.0), "not supported")],
)
def test_only_an_interval_rules_out_that_clipping_bounds_influence(chapter, span, expected):
    none, high = (
        dict.fromkeys(["tail_retrained", "tail_strength"], between(*ends))
        for ends in [(1, 1), span]
    )
    assert chapter.clipping(none, high)[0] == expected
