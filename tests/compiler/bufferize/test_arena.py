import itertools
import random

import pytest

from tensmith.compiler.host.arena import ALIGNMENT, Lifetime, plan_arena
from tensmith.compiler.ir import expr

BATCH, SEQ = expr.var("batch", 0), expr.var("seq", 0)
UNITS = [1, 1, BATCH, BATCH * SEQ, BATCH * SEQ * SEQ, SEQ + 3, SEQ // 2]


def random_buffers(seed, units):
    rng, factors = random.Random(seed), [0, 4, 100, 256, 640, 4096]
    pace = rng.choice([1, 1, 90, 700])
    return [
        Lifetime(rng.choice(units) * rng.choice(factors), pace * step, pace * (step + length))
        for step in range(25)
        for length in rng.choices([0, 1, 1, 1, 2, 3, 8], k=rng.randint(0, 2))
    ]


def peak(buffers):
    steps = {buffer.first for buffer in buffers}
    return max(sum(b.size for b in buffers if b.first <= step <= b.last) for step in steps)


@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_are_apart_and_reuse_is_reported_for_every_shape(seed):
    buffers = random_buffers(seed, UNITS)
    plan = plan_arena(buffers)
    for batch, seq in (0, 5), (1, 1), (3, 7), (2, 100):
        values = {"batch": batch, "seq": seq}
        starts = [expr.substitute(each.offset, values) for each in plan.placements]
        ends = [s + expr.substitute(b.size, values) for s, b in zip(starts, buffers, strict=True)]
        assert all(start % ALIGNMENT == 0 for start in starts)
        assert max(ends) <= expr.substitute(plan.size, values)
        for early, late in itertools.combinations(range(len(buffers)), 2):
            if max(starts[early], starts[late]) < min(ends[early], ends[late]):
                assert buffers[early].last < buffers[late].first
                assert buffers[early].last <= plan.placements[late].reuses


def test_static_plans_are_close_to_the_peak_of_live_bytes():
    problems = [random_buffers(seed, [16]) for seed in range(30)]
    assert sum(plan_arena(each).size for each in problems) < 1.03 * sum(map(peak, problems))


def test_a_chain_takes_two_buffers_whatever_its_length():
    size = BATCH * SEQ * 1536
    assert plan_arena([Lifetime(size, step, step + 1) for step in range(500)]).size == 2 * size


def test_multiples_of_one_size_share_memory_like_static_ones():
    wide, narrow = Lifetime(BATCH * 256, 0, 1), Lifetime(BATCH * 64, 1, 2)
    later = [Lifetime(BATCH * 128, 2, 3), Lifetime(BATCH * 128, 2, 3)]
    assert plan_arena([wide, narrow, *later]).size == BATCH * 320


def test_growing_sizes_take_room_only_for_the_last_ones():
    buffers = [Lifetime((SEQ + step) * 64, step, step + 1) for step in range(100)]
    assert plan_arena(buffers).size == buffers[-1].size + buffers[-2].size


def test_the_memory_freed_last_is_used_first():
    cold, kept, warm = Lifetime(64, 0, 1), Lifetime(64, 0, 9), Lifetime(64, 0, 4)
    *_, previous, new = plan_arena([cold, kept, warm, Lifetime(64, 5, 6)]).placements
    assert new == (previous.offset, 4)
