import random
import weakref
from itertools import pairwise

from support.mlir import parse

from tensmith.compiler import mlir
from tensmith.compiler.dialects import arith, cf
from tensmith.compiler.ir import Block, Builder, Region, types
from tensmith.compiler.ir.dominance import dominator_tree, successors
from tensmith.compiler.ir.passes import collector_paused
from tensmith.compiler.ir.rewrite import has_no_effect


def test_the_order_of_ops_survives_any_insertions():
    rng, block = random.Random(0), Block()
    anchor = arith.constant(Builder(block), 0).op
    for _ in range(300):
        place = rng.choice([anchor, anchor, block.first, None, rng.choice(block.ops)])
        arith.constant(Builder(block, place), 0)
        ops = block.ops
        assert all(a.is_before(b) and not b.is_before(a) for a, b in pairwise(ops))


def test_a_clone_shares_nothing_with_its_original():
    module = parse("""
        func.func @f(%x: f32) -> f32 {
          cf.br ^define
        ^use:
          return %y : f32
        ^define:
          %y = math.exp %x : f32
          cf.br ^use
        }
    """)
    copy, text = module.clone(), mlir.to_text(module)
    module.body.first.erase()
    mlir.verify(copy)
    assert mlir.to_text(copy) == text


def reachable(entry, avoiding):
    seen, pending = set(), [entry]
    while pending:
        block = pending.pop()
        if block is not avoiding and block not in seen:
            seen.add(block)
            pending += successors(block)
    return seen


def test_dominators_agree_with_their_definition():
    rng, condition = random.Random(0), Block([types.i1]).arguments[0]
    for _ in range(100):
        region = Region(*(Block() for _ in range(8)))
        entry, *others = region.blocks
        for block in region.blocks:
            block.insert(cf.CondBranchOp(condition, rng.choice(others), (), rng.choice(others), ()))
        children = dominator_tree(region)
        assert set(children) == reachable(entry, None)
        for block in children:
            dominated = [block]
            for each in dominated:
                dominated += children[each]
            assert set(dominated) == set(children) - reachable(entry, block)


def test_an_assertion_is_an_effect_except_in_a_structured_op():
    function = parse("""
        func.func @f(%t: tensor<2xi1>, %c: i1) {
          scf.if %c { cf.assert %c, "seen" }
          linalg.map ins(%t : tensor<2xi1>) outs(%t : tensor<2xi1>) (%x: i1) {
            cf.assert %x, "matters only if the result does"
            linalg.yield %x : i1
          }
          return
        }
    """).body.first
    assert [has_no_effect(op) for op in function.body.ops[:2]] == [False, True]


def test_a_disposed_op_is_freed_without_the_collector():
    module = parse("""
        func.func @f(%x: f32, %c: i1) -> f32 {
          %y = scf.if %c -> f32 {
            %z = arith.negf %x : f32
            scf.yield %z : f32
          } else {
            scf.yield %x : f32
          }
          return %y : f32
        }
    """).clone()
    ops = [weakref.ref(op) for op in module.walk() if op is not module]
    with collector_paused():
        module.dispose()
        assert [op() for op in ops] == [None] * 6
