"""Looks for the fastest plan within an error, and measures only a few.

The errors of different layers are nearly independent, so their squares add up. That predicts which
plans are worth measuring. Only a plan that was measured is ever chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

_MOST_TRIALS = 5
_AIM = 0.95  # of the allowed error, since predictions are rough
_USUAL_MARGIN = 1.6  # of a measurement, over the typical error that harms predict
_LEAST_GAIN = 0.02  # of the time, to be worth another compilation
_SPARED = 0.1  # of all products, at most
_TINY = 1e-30


@dataclass(frozen=True)
class Option:
    """One precision of one layer."""

    cost: float
    harm: float = 0.0
    """The square of the error that it alone gives."""


Menu: TypeAlias = Sequence[Mapping[str, Option]]
"""For each layer its options, by precision. One of them is "f32"."""
Plan: TypeAlias = tuple[str, ...]
"""For each layer its precision."""


def search(menu: Menu, max_error: float, measure: Callable[[Plan], float]) -> Plan:
    best = ("f32",) * len(menu)
    passed, failed = 0.0, math.inf  # the harms between which the answer lies
    allowance = (max_error / _USUAL_MARGIN) ** 2
    for trial in range(_MOST_TRIALS):
        # Before settling for f32, try more than is predicted to pass.
        allowances = [allowance * n for n in ((1,) if passed else (1, 2, 4))]
        plans = (_fastest_within(menu, each) for each in allowances if each < failed)
        to_beat = (1 - _LEAST_GAIN) * _cost(menu, best)
        if (plan := next((each for each in plans if _cost(menu, each) < to_beat), None)) is None:
            break
        harm, error = sum(each.harm for each in _options(menu, plan)), measure(plan)
        if error <= max_error:
            best, passed = plan, harm
        else:
            failed = harm
        # Until some plan has passed, each try aims lower than the last.
        aim = _AIM * max_error * (1 if passed else 0.85**trial)
        allowance = harm * (aim / max(error, _TINY)) ** 2
        if failed < math.inf and not passed < allowance < failed:
            allowance = (passed + failed) / 2 if passed else failed / 4
    return best


def most_harmful(harms: Sequence[float], products: Sequence[int]) -> set[int]:
    """The few layers that do far more than their share of the harm."""
    harm, work = sum(harms), sum(products)
    chosen, room = set(), _SPARED * work
    for n in sorted(range(len(harms)), key=lambda n: -harms[n] / max(products[n], 1)):
        if products[n] <= room and harms[n] * work > 2 * harm * products[n]:
            chosen.add(n)
            room -= products[n]
    return chosen


def _fastest_within(menu: Menu, allowance: float) -> Plan:
    """Again and again, takes the step that still fits and gains most for its harm."""
    plan = ["f32"] * len(menu)
    while True:
        steps = [
            (gain / max(harm, _TINY), layer, precision, harm)
            for layer, now in enumerate(_options(menu, plan))
            for precision, option in menu[layer].items()
            if (gain := now.cost - option.cost) > 0
            and (harm := option.harm - now.harm) <= allowance
        ]
        if not steps:
            return tuple(plan)
        _, layer, precision, harm = max(steps)
        plan[layer], allowance = precision, allowance - harm


def _cost(menu: Menu, plan: Plan) -> float:
    return sum(each.cost for each in _options(menu, plan))


def _options(menu: Menu, plan: Sequence[str]) -> list[Option]:
    return [options[precision] for options, precision in zip(menu, plan, strict=True)]
