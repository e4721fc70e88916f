"""Python values that `forward` changes."""

import copy
import random
from types import SimpleNamespace

import pytest
import torch
from support.torch_models import assert_matches, noise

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
    return copy.deepcopy(plain), {name: id(value) for name, value in plain.items()}, Stateful.total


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
    ],
)
def test_a_change_that_a_later_call_would_see_is_refused(step, name):
    with pytest.raises(tensmith.CompileError, match=f"keeps .{name}. between calls"):
        compiled(Stateful(step))


@pytest.mark.parametrize("step", [keeps_records, sets_up_once, grows_a_table])
def test_a_harmless_change_compiles(step):
    module = Stateful(step)
    model = tensmith.load(compiled(module), threads=1)
    for rows in 4, 1, 6:
        assert_matches(model, module, noise(rows, 3))
