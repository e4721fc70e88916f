import numpy as np
import pytest
import torch
from support.decoders import counters
from support.torch_models import Formula, assert_matches, noise

import tensmith


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(32, 4))
        self.register_buffer("count", torch.zeros(1, dtype=torch.int64), persistent=False)
        self.register_buffer("scale", torch.arange(4.0))

    def forward(self, x):
        self.rows.index_copy_(0, self.count, x * self.scale)
        self.count += 1
        return self.rows.sum(0) / self.count


class Reader(torch.nn.Module):
    def __init__(self, cache):
        super().__init__()
        self.inner = cache

    def forward(self, x):
        return x * self.inner.count + self.inner.rows[0]


def test_changed_buffers_are_state_that_is_updated_in_place():
    torch.manual_seed(0)
    cache = Cache()
    cache(torch.randn(1, 4))
    program = tensmith.compile(cache, (torch.randn(1, 4),))
    inputs = torch.randn(20, 1, 4)
    expected = [cache(x).numpy() for x in inputs]  # which must not reach the program's first state
    assert [spec.name for spec in program.manifest.state] == ["rows", "count"]
    assert not program.manifest.families[0].notes["copies"]
    model = tensmith.load(program)
    for _ in range(2):
        np.testing.assert_allclose([model(x) for x in inputs], expected, atol=1e-6)
        model.reset()
    assert counters(model).command_buffers_recorded == 1


def test_an_entry_point_sees_what_another_wrote_under_any_name():
    cache, x = Cache(), torch.ones(1, 4)
    modules = {"read": Reader(cache), "write": cache}
    functions = tensmith.load(tensmith.compile(modules, (x,))).functions
    for name in ("read", "write", "write", "read"):
        np.testing.assert_allclose(functions[name](x), modules[name](x).numpy())


def test_buffers_are_shared_only_if_they_are_one_tensor(tmp_path):
    first, second, x = Cache(), Cache(), torch.ones(1, 4)
    modules = {"a": first, "read": Reader(second), "b": second, "again": first}
    program = tensmith.compile(modules, (x,))
    assert len({spec.name for spec in program.manifest.state}) == 4
    functions = tensmith.load(program).functions
    for name in ("a", "a", "b", "read", "again"):
        np.testing.assert_allclose(functions[name](x), modules[name](x).numpy())
    for name in "ab":
        torch.export.save(torch.export.export(modules[name], (x,)), tmp_path / f"{name}.pt2")
    with pytest.raises(tensmith.CompileError, match="both have a buffer 'rows'"):
        tensmith.compile({name: tmp_path / f"{name}.pt2" for name in "ab"})


def test_a_buffer_that_is_assigned_is_state_in_any_module():
    class Delay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0
            self.register_buffer("last", torch.zeros(3))
            self.register_buffer("older", torch.zeros(3))
            self.register_buffer("table", None)

        def forward(self, x):
            self.calls += 1
            if self.table is None:
                self.table = torch.arange(3.0)
            y, self.last, self.older = self.older, x + self.table, self.last
            return y

    for module in Delay(), torch.nn.Sequential(Delay()):
        model = tensmith.load(tensmith.compile(module, (noise(3),)), threads=1)
        for seed in range(4):
            assert_matches(model, module, noise(3, seed=seed))


class Keeper(torch.nn.Module):
    def __init__(self, first, update):
        super().__init__()
        self.kept, self.update = first, update

    def forward(self, x):
        self.kept = self.update(self.kept, x)
        return x * self.kept[0]


@pytest.mark.parametrize(
    ("first", "update", "state"),
    [
        (torch.ones(3), lambda kept, x: kept / 2 + x, ["kept"]),
        (torch.ones(3), lambda _, x: x.relu(), []),
        (None, lambda kept, x: torch.arange(1, 4).type_as(x) if kept is None else kept, []),
        (None, lambda kept, x: torch.arange(1, 4) if kept is None else kept.to(x.dtype), []),
    ],
    ids=["carried", "only written", "a table made once", "a table that is converted"],
)
def test_an_assigned_attribute_is_state_if_it_is_read(first, update, state):
    module = Keeper(first, update)
    program = tensmith.compile(module, (noise(3),))
    assert [spec.name for spec in program.manifest.state] == state
    assert module.kept is first
    model = tensmith.load(program)
    for seed in range(3):
        assert_matches(model, module, noise(3, seed=seed))


@pytest.mark.parametrize(
    ("first", "update", "cause"),
    [
        (torch.ones(3), lambda kept, x: torch.cat([x, kept]), "with a shape or type that changes"),
        ([torch.ones(3)], lambda kept, x: [kept[0] + x], "in a container"),
        (None, lambda kept, x: x * 2 if kept is None else kept + x, "from the first call on"),
        (None, lambda kept, x: torch.ones(3) if kept is None else kept + 1, "from the first"),
        (None, lambda kept, x: torch.ones(3) if kept is None else kept.add_(1), "from the first"),
        (None, lambda kept, x: torch.randn(3) if kept is None else kept, "from the first"),
    ],
)
def test_an_attribute_that_cannot_be_state_is_refused(first, update, cause):
    with pytest.raises(tensmith.CompileError, match=f"keeps 'kept' between calls, {cause}"):
        tensmith.compile(Keeper(first, update), (noise(3),))


def test_written_buffers_that_share_memory_are_named():
    cache = Cache()
    cache.scale = cache.rows[0]
    with pytest.raises(tensmith.CompileError, match="'rows' and 'scale' share memory"):
        tensmith.compile(cache, (noise(1, 4),))


def test_a_layer_that_is_used_twice_has_one_state():
    cache = Cache()
    module = Formula(lambda x: cache(cache(x)[None]), cache, cache)
    model = tensmith.load(tensmith.compile(module, (noise(1, 4),)))
    for seed in range(2):
        assert_matches(model, module, noise(1, 4, seed=seed))


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        total, old = self.total, self.total.data
        total.data = total + x
        self.total.data = total * 2
        self.total.data += 1
        return total, old


def test_a_buffer_whose_data_is_assigned_is_state():
    module = Total()
    model = tensmith.load(tensmith.compile(module, (noise(3),)), threads=1)
    for seed in range(3):
        assert_matches(model, module, noise(3, seed=seed))


def test_assigning_the_data_of_a_parameter_is_refused():
    def function(x):
        layer.weight.data = layer.weight.clamp(max=0)
        return layer(x)

    layer = torch.nn.Linear(3, 2)
    with pytest.raises(tensmith.CompileError, match=r"\.data of 'layers\.0\.weight'"):
        tensmith.compile(Formula(function, layer), (noise(3),))
