"""Python values that `forward` changes."""

import copy
import itertools
import random
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from support.torch_models import Formula, assert_matches, noise

import tensmith


class Stateful(torch.nn.Module):
    total = 0

    def __init__(self, step):
        super().__init__()
        self.step, self.turn, self.is_new, self.table = step, 0, True, None
        self.log, self.stats, self.config = [], {"calls": 0}, SimpleNamespace(scale=1.0)
        self.register_buffer("sums", torch.zeros(3))

    def forward(self, x):
        return self.step(self, x)


def counts(self, x):
    self.turn += 1
    return x * self.turn


def warms_up(self, x):
    self.stats["calls"] += 1
    return x * 2 if self.stats["calls"] > 5 else x + 0


def starts_otherwise(self, x):
    was_new, self.is_new = self.is_new, False
    return x * 2 if was_new else x + 0


def asks_for_none(self, x):
    if self.table is None:
        self.table = torch.ones(3)
        return x + 0
    return x + self.table


def decays(self, x):
    self.config.scale /= 2
    return x * self.config.scale


def counts_in_its_class(self, x):
    type(self).total += 1
    return x * self.total


def measures_its_log(self, x):
    self.log.append(1)
    return x * (len(self.log) > 9)


def remembers_a_size(self, x):
    y, self.turn = x + self.turn, x.shape[0]
    return y


def keeps_a_tensor_in_an_object(self, x):
    self.config.scale = self.config.scale + x.sum()
    return x * self.config.scale


def grows_a_buffer(self, x):
    self.sums = torch.cat([self.sums, x[0]])
    return x * self.sums.sum()


def draws_in_python(_, x):
    return x * random.random()


class Clock:
    ticks = 0

    def tick(self):
        self.ticks += 1
        return self.ticks

    @classmethod
    def tick_all(cls):
        cls.ticks += 1
        return cls.ticks


CLOCK, settings = Clock(), ModuleType("settings")
settings.step = 0


def counts_in_a_python_module(_, x):
    settings.step += 1
    return x * settings.step


def counts_in_a_default(_, x, seen=[]):  # noqa: B006
    seen.append(1)
    return x * len(seen)


def makes_an_iterator(self, x):
    self.table = self.table or itertools.cycle([1, 1, 1, 1, 2])
    return x * next(self.table)


def drops_layers_in_training(self, x):
    draws = random.uniform(0, 1), np.random.uniform(0, 1)
    return x + 0 if self.turn and min(draws) < 0.1 else x * 2


def keeps_records(self, x):
    self.turn += 1
    self.stats["calls"] += 1
    self.log.append(x * 2)
    self.last_rows = x.shape[0]
    return self.sums.add_(x.sum(0)) + 0


def sets_up_once(self, x):
    if self.is_new:
        self.is_new, self.config.scale = False, 0.5
    return x * self.config.scale


def grows_a_table(self, x):
    if x.shape[0] > self.turn:
        self.turn, self.table = x.shape[0], torch.arange(x.shape[0]).cos()
    return x * self.table[: x.shape[0], None]


def python_values(module):
    plain = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    others = Stateful.total, Clock.ticks, vars(CLOCK), settings.step, random.getstate()
    others += (counts_in_a_default.__defaults__,)
    return copy.deepcopy((plain, others)), {name: id(value) for name, value in plain.items()}


def compiled(module):
    before = python_values(module)
    try:
        return tensmith.compile(module, (noise(2, 3),), shapes={"x": ("rows", 3)})
    finally:
        assert python_values(module) == before


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (counts, "turn"),
        (warms_up, r"stats\['calls'\]"),
        (starts_otherwise, "is_new"),
        (asks_for_none, "table"),
        (decays, "config.scale"),
        (counts_in_its_class, "Stateful.total"),
        (measures_its_log, "log"),
        (remembers_a_size, "turn"),
        (keeps_a_tensor_in_an_object, "config.scale"),
        (grows_a_buffer, "sums"),
        (draws_in_python, "random"),
        (lambda _, x: x * (random.random() < 1e-9), "random.random"),
        (lambda _, x: x * bool(np.random.rand() < 1e-9), "numpy.random.rand"),
        (lambda _, x: x * CLOCK.tick(), r"\S*CLOCK.ticks"),
        (lambda _, x: x * sum(Clock.tick_all() for _ in range(2)), "Clock.ticks"),
        (counts_in_a_python_module, "settings.step"),
        (counts_in_a_default, r"defaults of counts_in_a_default\S*"),
        (makes_an_iterator, "table"),
    ],
)
def test_a_change_that_a_later_call_would_see_is_refused(step, name):
    with pytest.raises(tensmith.CompileError, match=f"keeps .*{name}.* between calls"):
        compiled(Stateful(step))


@pytest.mark.parametrize("make", [itertools.cycle, iter, lambda items: (n for n in items)])
def test_an_iterator_is_refused_before_it_moves(make):
    module = Formula(lambda x: x * next(module.scales))
    module.scales = make([1, 2, 3])
    with pytest.raises(tensmith.CompileError, match="keeps 'scales' between calls"):
        tensmith.compile(module, (noise(3),))
    assert next(module.scales) == 1


@pytest.mark.parametrize(
    "step", [keeps_records, sets_up_once, grows_a_table, drops_layers_in_training]
)
def test_a_harmless_change_compiles(step):
    module = Stateful(step)
    model = tensmith.load(compiled(module), threads=1)
    for rows in 4, 1, 6:
        assert_matches(model, module, noise(rows, 3))


def sets_a_scale(self, x):
    self.config.scale = 5.0
    return x + 0


def keeps_its_input(self, x):
    self.last = x + 0
    return x + 1


def entries(**steps):
    """Each is a module of its own, around one that they share."""
    shared = Stateful(None)
    shared.last = torch.zeros(2, 3)
    return {name: Formula(partial(step, shared), shared) for name, step in steps.items()}


@pytest.mark.parametrize(
    ("write", "read", "name"),
    [
        (sets_a_scale, lambda self, x: x * self.config.scale, "scale"),
        (keeps_its_input, lambda self, x: x * self.last, "last"),
        (keeps_records, lambda self, x: x * (self.turn > 5), "turn"),
    ],
)
def test_a_value_that_one_entry_point_sets_and_another_reads_is_refused(write, read, name):
    for modules in entries(a=write, b=read), entries(a=read, b=write):
        with pytest.raises(tensmith.CompileError, match=f"{name}'.* one entry point sets it"):
            tensmith.compile(modules, (noise(2, 3),))


def test_entry_points_may_share_setting_up_and_state():
    def adds_up(self, x):
        self.last = self.last + sets_up_once(self, x)
        return self.last + 0

    modules, x = entries(a=adds_up, b=adds_up, c=keeps_records), noise(2, 3)
    functions = tensmith.load(tensmith.compile(modules, (x,)), threads=1).functions
    for name in "abca":
        np.testing.assert_allclose(functions[name](x), modules[name](x), rtol=1e-6)
