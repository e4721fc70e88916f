"""What `OutlineMemoizeRegions` makes of regions, and what the result does when it runs."""

from pathlib import Path

import pytest
from support.mlir import cases, check, transform

from tensmith.compiler.dialects import hal, util
from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.host.memoize import InlineLookups, OutlineMemoizeRegions
from tensmith.compiler.ir import Location
from tensmith.compiler.ir.pass_options import make_pass
from tensmith.errors import CompileError

FOLDER = Path(__file__).parent / "cases"

DEVICES = """
util.global private @a = #hal.device.target<"local"> : !hal.device
util.global private @b = #hal.device.target<"local"> : !hal.device
util.global private @unused = #hal.device.target<"local"> : !hal.device
util.global private mutable @changing : !hal.device
util.func private @pass_on(%device: !hal.device) -> !hal.device {
  util.return %device : !hal.device
}
"""


def region_on(device, body="%r = arith.constant 4 : index"):
    return f"""
    util.func public @f(%flag: i1, %n: index, %outside: !hal.device) -> index {{
      %any = arith.constant -1 : i64
      %a = util.global.load immutable @a : !hal.device
      %b = util.global.load immutable @b : !hal.device
      {device}
      %result = hal.device.memoize<%device : !hal.device> affinity(%any) -> index {{
        {body}
        hal.return %r : index
      }}
      util.return %result : index
    }}"""


@pytest.mark.parametrize("text", cases(FOLDER / "memoize.mlir"))
def test_outlining(text):
    check(text, OutlineMemoizeRegions())


@pytest.mark.parametrize("text", cases(FOLDER / "memoize_dynamic.mlir"))
def test_outlining_with_a_cache(text):
    check(text, OutlineMemoizeRegions(cache_dynamic=8))


ROUTES = {
    "select": ("%device = arith.select %flag, %b, %a : !hal.device", "ab"),
    "branch": (
        """%device = scf.if %flag -> !hal.device { scf.yield %a : !hal.device }
           else { scf.yield %b : !hal.device }""",
        "ab",
    ),
    "blocks": (
        """cf.cond_br %flag, ^next(%a : !hal.device), ^next(%b : !hal.device)
           ^next(%device: !hal.device):""",
        "ab",
    ),
    "for": (
        """%device = scf.for %i = %n to %n step %n iter_args(%d = %a) -> !hal.device {
             %next = arith.select %flag, %d, %b : !hal.device
             scf.yield %next : !hal.device
           }""",
        "ab",
    ),
    "while": (
        """%device = scf.while (%d = %b) : (!hal.device) -> !hal.device {
             scf.condition(%flag) %d : !hal.device
           } do { ^bb0(%d: !hal.device): scf.yield %d : !hal.device }""",
        "b",
    ),
    "call": ("%device = util.call @pass_on(%a) : (!hal.device) -> !hal.device", "a"),
    "argument": ("%device = arith.select %flag, %a, %outside : !hal.device", ""),
    "mutable global": ("%device = util.global.load @changing : !hal.device", ""),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_device_that_can_reach_the_region_gets_a_result(route):
    device, expected = ROUTES[route]
    module = transform(DEVICES + region_on(device), OutlineMemoizeRegions())
    symbols, prefix = symbol_table(module), "__f_memoize_result_0_"
    assert [name.removeprefix(prefix) for name in symbols if prefix in name] == list(expected)
    callee = symbols["f"].find(util.CallOp)[-1].callee.name
    assert callee == ("__f_memoize_lookup" if expected else "__f_memoize_apply")


def test_globals_keep_the_locations_of_their_values():
    text = region_on(ROUTES["call"][0], '%r = arith.constant 4 : index loc("origin")')
    module = transform(DEVICES + text, OutlineMemoizeRegions())
    assert symbol_table(module)["__f_memoize_result_0_a"].location == Location("origin")


def test_a_lookup_on_a_known_device_is_inlined():
    text = region_on("%device = util.global.load immutable @b : !hal.device")
    symbols = symbol_table(transform(DEVICES + text, OutlineMemoizeRegions(), InlineLookups()))
    assert "__f_memoize_lookup" not in symbols
    assert symbols["f"].body.terminator.operands[0].op.symbol.name == "__f_memoize_result_0_b"


def test_a_lookup_on_a_chosen_device_stays():
    text = DEVICES + region_on(ROUTES["select"][0])
    assert "__f_memoize_lookup" in symbol_table(
        transform(text, OutlineMemoizeRegions(), InlineLookups())
    )


def test_flags():
    step = make_pass("iree-hal-outline-memoize-regions", "cache-dynamic=3")
    assert step == make_pass("hal-outline-memoize-regions", "cache-dynamic=3")
    text = DEVICES + region_on(ROUTES["call"][0], "%r = arith.addi %n, %n : index")
    assert [op.capacity for op in transform(text, step).find(hal.MemoCreateOp)] == [3]
    with pytest.raises(CompileError, match="cache-dynamic must not be negative"):
        transform(text, OutlineMemoizeRegions(cache_dynamic=-1))
