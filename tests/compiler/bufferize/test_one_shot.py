"""The options, refusals and statistics of the pass."""

import re

import pytest
from support.mlir import assert_refused, check, parse, transform

from tensmith.compiler import mlir
from tensmith.compiler.bufferize import OneShotBufferize
from tensmith.compiler.dialects import memref
from tensmith.compiler.ir.pass_options import make_pass
from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.errors import CompileError

BOUNDARIES = "bufferize-function-boundaries "
ANALYSIS = BOUNDARIES + "test-analysis-only "

TWO_WRITES = """
func.func @f(%t: tensor<4xf32>, %x: f32, %i: index) -> (tensor<4xf32>, f32) {
  %a = linalg.fill ins(%x : f32) outs(%t : tensor<4xf32>) -> tensor<4xf32>
  %b = linalg.fill ins(%x : f32) outs(%t : tensor<4xf32>) -> tensor<4xf32>
  %y = tensor.extract %b[%i] : tensor<4xf32>
  return %a, %y : tensor<4xf32>, f32
}
"""
ONE_WRITE = """
func.func @f(%t: tensor<4xf32>, %x: f32, %i: index) -> tensor<4xf32> {
  %r = tensor.insert %x into %t[%i] : tensor<4xf32>
  return %r : tensor<4xf32>
}
"""
UNKNOWN_OP = """
func.func @f(%x: f32, %i: index) -> f32 {
  %t = tensor.splat %x : tensor<4xf32>
  %u = "other.op"(%t) : (tensor<4xf32>) -> tensor<4xf32>
  %y = tensor.extract %u[%i] : tensor<4xf32>
  return %y : f32
}
"""
LOOP_THAT_ALLOCATES = """
func.func @f(%t: tensor<4xf32>, %x: f32, %n: index) -> tensor<4xf32> {
  %r = scf.for %i = %n to %n step %n iter_args(%a = %t) -> (tensor<4xf32>) {
    %new = tensor.splat %x : tensor<4xf32>
    scf.yield %new : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}
"""


def step(options=""):
    return make_pass("one-shot-bufferize", options)


def output(text, options=""):
    return mlir.to_text(transform(text, step(options)))


def fills_in_place(text, options):
    return re.findall(r'linalg.fill .*?\["none", "(\w+)"\]', output(text, ANALYSIS + options))


@pytest.mark.parametrize(
    ("heuristic", "expected"),
    [
        ("bottom-up", ["false", "true"]),
        ("top-down", ["true", "false"]),
        ("bottom-up-from-terminators", ["true", "false"]),
    ],
)
def test_the_heuristic_says_who_gets_the_buffer(heuristic, expected):
    assert fills_in_place(TWO_WRITES, f"analysis-heuristic={heuristic}") == expected


def test_the_fuzzer_follows_its_seed():
    def outcomes():
        options = "analysis-heuristic=fuzzer analysis-fuzzer-seed={}"
        return [tuple(fills_in_place(TWO_WRITES, options.format(seed))) for seed in range(8)]

    assert outcomes() == outcomes()
    assert set(outcomes()) == {("true", "false"), ("false", "true")}


def test_without_boundaries_arguments_stay_tensors_and_are_not_written():
    checks = """
    // CHECK: func.func @f(%[[T:.*]]: tensor<4xf32>,
    // CHECK-NEXT: %[[M:.*]] = bufferization.to_buffer %[[T]]
    // CHECK-NEXT: %[[NEW:.*]] = memref.alloc
    // CHECK-NEXT: memref.copy %[[M]], %[[NEW]]
    // CHECK-NEXT: memref.store %{{.*}}, %[[NEW]]
    // CHECK-NEXT: %[[R:.*]] = bufferization.to_tensor %[[NEW]]
    // CHECK-NEXT: return %[[R]]
    """
    check(ONE_WRITE + checks, step())


def test_without_boundaries_the_blocks_of_a_function_stay_on_tensors():
    text = """
    func.func @f(%x: f32) -> tensor<4xf32> {
      %t = tensor.splat %x : tensor<4xf32>
      // CHECK: cf.br ^bb{{.}}(%{{.*}} : tensor<4xf32>)
      cf.br ^next(%t : tensor<4xf32>)
    ^next(%r: tensor<4xf32>):
      return %r : tensor<4xf32>
    }
    """
    check(text, step())


DYNAMIC = "memref<4xf32, strided<[?], offset: ?>>"


@pytest.mark.parametrize(
    ("conversion", "signature"),
    [
        ("infer-layout-map", f"({DYNAMIC}) -> memref<2xf32, strided<[1], offset: 1>>"),
        ("identity-layout-map", "(memref<4xf32>) -> memref<2xf32>"),
        ("fully-dynamic-layout-map", f"({DYNAMIC}) -> memref<2xf32, strided<[?], offset: ?>>"),
    ],
)
def test_boundary_layouts(conversion, signature):
    text = """
    func.func @caller(%t: tensor<4xf32>) -> tensor<2xf32> {
      %r = call @callee(%t) : (tensor<4xf32>) -> tensor<2xf32>
      return %r : tensor<2xf32>
    }
    func.func @callee(%t: tensor<4xf32>) -> tensor<2xf32> {
      %new = bufferization.alloc_tensor() copy(%t) : tensor<4xf32>
      %r = tensor.extract_slice %new[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
      return %r : tensor<2xf32>
    }
    """
    module = transform(text, step(f"{BOUNDARIES} function-boundary-type-conversion={conversion}"))
    assert [str(function.function_type) for function in module.body] == [signature] * 2


@pytest.mark.parametrize("layout", ["strided<[2], offset: 5>", "affine_map<(i) -> (2 * i + 5)>"])
def test_an_argument_may_state_its_layout(layout):
    text = f"func.func private @f(tensor<4xf32> {{bufferization.buffer_layout = {layout}}})"
    assert "@f(memref<4xf32, strided<[2], offset: 5>>)" in output(text, BOUNDARIES)


@pytest.mark.parametrize(
    ("options", "type"),
    [("", DYNAMIC), ("unknown-type-conversion=identity-layout-map", "memref<4xf32>")],
)
def test_seams_surround_an_unknown_op(options, type):
    checks = f"""
    // CHECK: %[[T:.*]] = bufferization.to_tensor
    // CHECK-NEXT: %[[U:.*]] = "other.op"(%[[T]])
    // CHECK-NEXT: bufferization.to_buffer %[[U]] : tensor<4xf32> to {type}
    // CHECK-NEXT: memref.load
    """
    check(UNKNOWN_OP + checks, step(f"allow-unknown-ops {options}"))


def test_an_op_that_is_left_is_refused():
    assert_refused(UNKNOWN_OP, "'other.op' op was not bufferized", step())


def test_an_op_that_is_dead_and_pure_may_be_left():
    text = "func.func @f(%t: tensor<4xf32>) { %r = arith.addf %t, %t : tensor<4xf32> return }"
    assert "arith.addf" in output(text, BOUNDARIES)


def test_dialects_bufferize_in_turn_and_the_seams_fold():
    first = output(TWO_WRITES, "dialect-filter=tensor")
    assert "memref.load" in first
    assert "outs(%arg0 : tensor<4xf32>)" in first
    second = output(first, BOUNDARIES + "dialect-filter=linalg,func copy-before-write")
    assert "outs(%arg0 : tensor<4xf32>)" not in second
    text = """
    func.func @f(%m: memref<4xf32>) -> memref<4xf32> {
      %t = bufferization.to_tensor %m restrict writable : memref<4xf32> to tensor<4xf32>
      %r = bufferization.to_buffer %t : tensor<4xf32> to memref<4xf32>
      return %r : memref<4xf32>
    }
    """
    assert "bufferization" not in output(text)
    assert "bufferization" not in output(text, "dialect-filter=tensor")


def test_a_loop_yields_a_new_buffer_only_on_request():
    message = "operand #0 is not equivalent to the corresponding iteration argument"
    assert_refused(LOOP_THAT_ALLOCATES, message, step(BOUNDARIES))
    allowed = output(LOOP_THAT_ALLOCATES, BOUNDARIES + "allow-return-allocs-from-loops")
    assert "memref.copy" not in allowed


def test_copy_before_write():
    assert "memref.copy" not in output(ONE_WRITE, BOUNDARIES)
    assert "memref.copy" in output(ONE_WRITE, BOUNDARIES + "copy-before-write")


def test_only_the_named_functions_skip_the_analysis():
    text = "".join(ONE_WRITE.replace("@f", f"@{name}") for name in "fgh")
    module = transform(text, step(BOUNDARIES + "no-analysis-func-filter=f,h"))
    assert [len(function.find(memref.CopyOp)) for function in module.body] == [1, 0, 1]


def test_the_result_of_a_function_that_was_not_analysed_is_not_written():
    text = """
    func.func @table() -> tensor<4xf32> {
      %k = arith.constant dense<1.0> : tensor<4xf32>
      return %k : tensor<4xf32>
    }
    func.func @f(%x: f32, %i: index) -> tensor<4xf32> {
      %t = call @table() : () -> tensor<4xf32>
      %r = tensor.insert %x into %t[%i] : tensor<4xf32>
      return %r : tensor<4xf32>
    }
    """
    assert "memref.copy" in output(text, BOUNDARIES + "no-analysis-func-filter=table")


def test_memory_spaces_can_be_required_to_follow_from_others():
    text = """
    func.func @f(%x: f32, %i: index) -> f32 {
      %t = bufferization.alloc_tensor() {memory_space = 3 : i64} : tensor<4xf32>
      %a = tensor.insert %x into %t[%i] : tensor<4xf32>
      %b = tensor.insert %x into %a[%i] : tensor<4xf32>
      %y = tensor.extract %a[%i] : tensor<4xf32>
      return %y : f32
    }
    """
    module = transform(text, step("must-infer-memory-space"))
    assert [str(op.result.type) for op in module.find(memref.AllocOp)] == ["memref<4xf32, 3>"] * 2
    unplaced = text.replace("{memory_space = 3 : i64}", "")
    assert_refused(unplaced, "could not infer memory space", step("must-infer-memory-space"))


def test_memory_spaces_can_come_from_encodings():
    text = ONE_WRITE.replace("4xf32>", "4xf32, 2>")
    assert "offset: ?>, 2>" in output(text, BOUNDARIES + "use-encoding-for-memory-space")
    assert ", 2>" not in output(text, BOUNDARIES)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "false"),
        ("check-parallel-regions=false", "true"),
        ("may-have-parallel-regions=false", "true"),
    ],
)
def test_parallel_iterations_get_their_own_buffers(options, expected):
    text = """
    func.func @f(%scratch: tensor<1xf32>, %t: tensor<4xf32>, %x: f32) -> tensor<4xf32> {
      %r = scf.forall (%i) in (4) shared_outs(%out = %t) -> (tensor<4xf32>) {
        %p = linalg.fill ins(%x : f32) outs(%scratch : tensor<1xf32>) -> tensor<1xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %p into %out[%i] [1] [1] : tensor<1xf32> into tensor<4xf32>
        }
      }
      return %r : tensor<4xf32>
    }
    """
    assert fills_in_place(text, options) == [expected]


@pytest.mark.parametrize(
    ("options", "expected"), [("", 64), ("buffer-alignment=256", 256), ("buffer-alignment=0", None)]
)
def test_alignment(options, expected):
    [allocation] = transform(ONE_WRITE, step(options)).find(memref.AllocOp)
    assert allocation.alignment == expected


def test_the_analysis_can_be_printed():
    checks = """
    // CHECK: func.func @f(%arg0: tensor<4xf32> {bufferization.access = "write"}
    // CHECK: linalg.fill {"C_0[DEF: result 0]", __inplace_operands_attr__ = ["none", "false"]
    // CHECK-SAME: __opresult_alias_set_attr__ = {{..}}"%0"]]
    // CHECK: linalg.fill {"C_0[CONFL-WRITE: 1]", __inplace_operands_attr__ = ["none", "true"]
    // CHECK-SAME: __opresult_alias_set_attr__ = {{..}}"%1", "%arg0"]]
    // CHECK: return {"C_0[READ: 0]", __inplace_operands_attr__ = ["true", "none"]}
    """
    module = check(TWO_WRITES + checks, step(ANALYSIS + "print-conflicts dump-alias-sets"))
    assert module.body.first.attributes["__bbarg_alias_set_attr__"] == (((("%1", "%arg0"),),),)
    assert "W_0[NOT-WRITABLE: bbArg 0]" in output(ONE_WRITE, "test-analysis-only print-conflicts")
    assert "__equivalent_func_args__ = [0]" in output(ONE_WRITE, ANALYSIS)


def test_statistics():
    assert OneShotBufferize(bufferize_function_boundaries=True).run(parse(TWO_WRITES)) == {
        "num-buffer-alloc": 1,
        "num-tensor-in-place": 3,
        "num-tensor-out-of-place": 1,
    }


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("must-infer-memory-space use-encoding-for-memory-space", ""),
        ("copy-before-write test-analysis-only", ""),
        ("print-conflicts", "test-analysis-only"),
        ("dump-alias-sets", "test-analysis-only"),
        ("no-analysis-func-filter=main", "bufferize-function-boundaries"),
        ("unknown-type-conversion=infer-layout-map", ""),
        ("function-boundary-type-conversion=tiled", "identity-layout-map"),
        ("analysis-heuristic=sideways", "top-down"),
        ("buffer-alignment=48", ""),
    ],
)
def test_refused_options_are_named(options, names):
    with pytest.raises(CompileError) as refusal:
        step(options)
    for name in re.findall(r"[\w-]+", f"{options} {names}".replace("=main", "")):
        assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            """%u = bufferization.to_tensor %m : memref<4xf32> to tensor<4xf32>
            %y = tensor.extract %u[%i] : tensor<4xf32>""",
            "needs `restrict`",
        ),
        (
            """%r = bufferization.materialize_in_destination %k in %t
                : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
            %y = tensor.extract %t[%i] : tensor<4xf32>""",
            "would overwrite argument 0 of @f, which tensor.extract",
        ),
        (
            """%r = bufferization.materialize_in_destination %t in %k
                : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>""",
            "which is read-only",
        ),
        (
            """"other.jump"(%t)[^next] : (tensor<4xf32>) -> ()
            ^next(%u: tensor<4xf32>):""",
            "leads to a block with tensor arguments, but is no branch",
        ),
        (
            """%far = bufferization.alloc_tensor() {memory_space = 1 : i64} : tensor<4xf32>
            %r = arith.select %c, %far, %t : tensor<4xf32>""",
            "inconsistent memory spaces",
        ),
        (
            """%each = arith.constant dense<true> : tensor<4xi1>
            %r = arith.select %each, %k, %t : tensor<4xi1>, tensor<4xf32>""",
            "only an i1 can choose a buffer",
        ),
    ],
)
def test_refused_programs(body, message):
    text = f"""
    func.func @f(%t: tensor<4xf32>, %m: memref<4xf32>, %i: index, %c: i1) {{
      %k = arith.constant dense<1.0> : tensor<4xf32>
      {body}
      return
    }}
    """
    assert_refused(text, message, step(BOUNDARIES + "allow-unknown-ops"))


def test_a_region_of_several_blocks_needs_an_op_that_supports_it():
    module = parse(LOOP_THAT_ALLOCATES)
    [region] = module.body.first.body.first.regions
    region.append(region.clone({}).blocks[0])
    with pytest.raises(CompileError, match="has a region of several blocks"):
        step().run(module)


def test_a_masked_write_is_copied_outside_its_mask():
    text = """
    func.func @f(%t: tensor<4xf32>, %v: vector<4xf32>, %m: vector<4xi1>) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      // CHECK: memref.copy %{{.*}}, %[[NEW:[0-9]+]]
      // CHECK-NEXT: vector.mask
      // CHECK: vector.transfer_write %{{.*}}, %[[NEW]]
      %r = vector.mask %m {
        vector.transfer_write %v, %t[%c0] : vector<4xf32>, tensor<4xf32>
      } : vector<4xi1> -> tensor<4xf32>
      return %r : tensor<4xf32>
    }
    """
    check(text, step())


def test_nested_modules_and_ops_outside_functions():
    text = """
    %k = arith.constant dense<1.0> : tensor<4xf32>
    module {
      func.func @f() -> tensor<4xf32> {
        %inner = arith.constant dense<1.0> : tensor<4xf32>
        return %inner : tensor<4xf32>
      }
    }
    """
    assert output(text, BOUNDARIES).count("memref.global") == 2


def test_a_tensor_of_unknown_rank_is_never_copied_or_computed_on():
    text = """
        func.func @f(%t: tensor<*xf32> {bufferization.writable = false}) {
          call @write(%t) : (tensor<*xf32>) -> ()
          return
        }
        func.func private @write(tensor<*xf32>)"""
    with pytest.raises(CompileError, match="must be copied, but has no known rank"):
        output(text, BOUNDARIES)
    with pytest.raises(CompileError, match=r"the type tensor<\*xf32>"):
        transform(text, Normalize())
    assert_refused(ONE_WRITE.replace("<4x", "<*x"), "takes no value of unknown rank")
