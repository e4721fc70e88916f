from pathlib import Path

import pytest
from support.mlir import assert_refused, cases, check, transform

from tensmith.compiler import mlir
from tensmith.compiler.dialects import hal, util
from tensmith.compiler.host.memoize import OutlineMemoizeRegions
from tensmith.compiler.host.resource_caches import MaterializeResourceCaches
from tensmith.compiler.ir.pass_options import make_pass
from tensmith.compiler.rewriting.cse import CommonSubexpressions
from tensmith.compiler.simplify.canonicalize import Canonicalize

CASES = cases(Path(__file__).parent / "cases" / "resource_caches.mlir")
MATERIALIZE = MaterializeResourceCaches()

CAPTURED = """
util.global private @device = #hal.device.target<"local"> : !hal.device
hal.executable @kernels {
  hal.executable.export @only ordinal(0) {bindings = 1}
}
util.func public @f(%affinity: i64) -> !hal.executable {
  %device = util.global.load immutable @device : !hal.device
  %code = hal.executable.lookup device(%device : !hal.device) executable(@kernels) : !hal.executable
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> !hal.executable {
    hal.return %code : !hal.executable
  }
  util.return %r : !hal.executable
}"""


@pytest.mark.parametrize("text", CASES)
def test_materializing(text):
    module = check(text, MATERIALIZE)
    assert not any(each.is_mutable for each in module.find(util.GlobalOp))


@pytest.mark.parametrize("text", [*CASES, CAPTURED.replace("@kernels", "@cache")])
def test_a_second_run_changes_nothing(text):
    once, twice = transform(text, MATERIALIZE), transform(text, MATERIALIZE, MATERIALIZE)
    assert mlir.to_text(once) == mlir.to_text(twice)


def test_dead_code_elimination_keeps_the_cache():
    unused = CAPTURED[: CAPTURED.index("util.func")]
    module = transform(unused, MATERIALIZE, Canonicalize(), CommonSubexpressions())
    assert "_executable_cache" in [each.sym_name for each in module.find(util.GlobalOp)]
    assert len(module.find(hal.ExecutableCacheCreateOp)) == len(module.find(hal.PrepareOp)) == 1


@pytest.mark.parametrize("memoize_first", [False, True])
def test_executables_are_ready_before_the_regions_that_use_them(memoize_first):
    lookup = next(line for line in CAPTURED.splitlines() if "executable.lookup" in line)
    inside = CAPTURED.replace(lookup, "").replace("    hal.return", f"{lookup}\n hal.return")
    if memoize_first:
        module = transform(inside, OutlineMemoizeRegions(), MATERIALIZE)
    else:
        module = transform(CAPTURED, MATERIALIZE, OutlineMemoizeRegions())
    assert [store.symbol.name for store in module.find(util.GlobalStoreOp)] == [
        "_descriptor_set_layout_0",
        "_executable_layout_0",
        "_executable_cache",
        "_executable_kernels",
        "__f_memoize_result_0_device",
    ]


def test_a_module_that_needs_nothing_gets_nothing():
    assert not transform("func.func @f() { return }", MATERIALIZE).find(util.GlobalOp)


def test_an_unknown_executable_is_a_diagnostic():
    text = CAPTURED.replace("executable(@kernels)", "executable(@missing)")
    assert_refused(text, "refers to @missing, which is no executable", MATERIALIZE)


def test_the_flag_has_both_spellings():
    for prefix in "", "iree-":
        assert make_pass(f"{prefix}hal-materialize-resource-caches", "") == MATERIALIZE
