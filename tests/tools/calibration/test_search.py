import math

import pytest

from tensmith.tools.calibration.search import Option, most_harmful, search

MENU = [
    {"f32": Option(8), "bf16": Option(4, 1e-6 * n), "int8": Option(2, 1e-4 * n)}
    for n in (1, 50, 2, 3, 900, 4)
]


def error_of(plan):
    return math.sqrt(sum(MENU[n][precision].harm for n, precision in enumerate(plan)))


def test_the_least_harmful_layers_get_the_fewest_bits():
    assert search(MENU, 0.05, error_of) == ("int8", "bf16", "int8", "int8", "bf16", "int8")
    assert search(MENU, 0.004, error_of) == ("bf16", "f32", "bf16", "bf16", "f32", "bf16")
    assert search(MENU, 1, error_of) == ("int8",) * 6


@pytest.mark.parametrize("surprise", [0.2, 1.3, 5])
def test_measurements_overrule_predictions(surprise):
    measured = {}
    plan = search(MENU, 0.05, lambda p: measured.setdefault(p, surprise * error_of(p)))
    assert measured[plan] <= 0.05
    assert plan.count("f32") <= 2
    assert len(measured) <= 5


def test_f32_is_left_if_nothing_passes():
    assert search(MENU, 0.05, lambda _: math.inf) == ("f32",) * 6


def test_only_small_layers_with_great_harm_are_spared():
    assert most_harmful([1, 50, 1, 90], [40, 5, 5, 50]) == {1}
    assert most_harmful([1] * 20, [1] * 20) == set()


def test_one_bad_failure_does_not_end_the_search():
    menu = [{"f32": Option(10), "int8": Option(8, 1e-5)}] * 50

    def measure(plan):
        return 0.17 if plan.count("int8") > 20 else 0.01

    assert "int8" in search(menu, 0.05, measure)
