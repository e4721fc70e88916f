import numpy as np
import torch
from support.decoders import counters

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
