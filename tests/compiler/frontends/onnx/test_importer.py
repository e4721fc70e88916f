"""Shapes, control flow, functions, and what is said of models that cannot be compiled."""

import numpy as np
import pytest
from support.onnx_models import (
    assert_like_onnxruntime,
    by_onnxruntime,
    compiled,
    imported,
    interpreted,
    normal,
    one_node,
    op_names,
    parse,
)

import tensmith
from tensmith import CompileError
from tensmith.compiler.dialects import tsm

ADD = '(float["n", 4] a, float["n", ?] b) => (float[] y) { y = Add(a, b) }'
RUNS = pytest.mark.parametrize("run", [interpreted, compiled])


def test_shape_arithmetic_needs_no_kernel_and_no_read_back():
    model = parse(
        """(float["batch", "seq", 6] x) => (float[] y) {
            shape = Shape(x)
            outer = Slice(shape, zero, two)
            last = Gather(shape, two)
            real = Cast<to = 1>(last)
            whole = Cast<to = 7>(real)
            half = Div(whole, two)
            wanted = Concat<axis = 0>(outer, unknown, half)
            split = Reshape(x, wanted)
            rank = Shape(wanted)
            ones = ConstantOfShape<value = int64[1] {1}>(rank)
            open = Equal(wanted, unknown)
            target = Where(open, ones, wanted)
            y = Expand(split, target)
        }""",
        zero=[0],
        two=[2],
        unknown=[-1],
    )
    module = imported(model)
    assert set(op_names(module)) == {"arith.constant", "tensor.dim", "tsm.reshape", "func.return"}
    assert module.body.first.res_attrs[0][tsm.DIMS] == ("batch", "seq", "", "")
    assert_like_onnxruntime(model, normal(2, 5, 6))


def test_a_table_cut_to_the_sequence_is_not_broadcast_at_run_time():
    model = parse(
        """(float["seq"] x) => (float[] y) {
            length = Shape(x)
            rows = Slice(table, zero, length)
            y = Add(x, rows)
        }""",
        zero=[0],
        table=normal(512),
    )
    assert "tensor.extract" not in [op.name for op in imported(model).walk()]
    assert_like_onnxruntime(model, normal(7))


@pytest.mark.parametrize(
    ("shapes", "types"),
    [
        ({"a": (3, 4)}, ["3x4", "3x?"]),
        ({"b": (-1, 4)}, ["?x4", "?x4"]),
        ({"b": (np.int64(2), "width")}, ["2x4", "2x?"]),
    ],
)
def test_shapes_pin_a_name_wherever_it_is_used(shapes, types):
    function = imported(parse(ADD), shapes).body.first
    assert [str(t) for t in function.function_type.inputs] == [f"tensor<{t}xf32>" for t in types]


def test_shapes_name_dimensions():
    function = imported(parse(ADD), {"a": ("rows", "width"), "b": (None, "width")}).body.first
    assert [a[tsm.DIMS] for a in function.arg_attrs] == [("rows", "width")] * 2


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"c": (1,)}, "names 'c', but the model's inputs are: 'a', 'b'"),
        ({"a": (1,)}, "'a' has 2 dimensions, but shapes gives it 1"),
        ({"a": (1, 5)}, "size 4 on axis 1, but shapes gives it 5"),
        ({"a": (1, 4), "b": (2, 4)}, "'n' both 1 and 2"),
        ({"a": (1.5, 4)}, "1.5, which is no size"),
        ({"a": "1x4"}, "must be a tuple"),
        ([(1, 4)], "must map the names of inputs"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(CompileError, match=message):
        imported(parse(ADD), shapes)


def test_all_unsupported_ops_are_listed_with_their_layers():
    model = parse("""(float[2] x, bool c) => (float[2] y) {
        [first] a = local.Magic(x)
        [second] b = local.Magic(a)
        y = If(c) <
            then_branch = yes () => (float[2] r) { [photo] r = ImageDecoder(b) },
            else_branch = no () => (float[2] r) { r = Identity(b) }
        >
    }""")
    with pytest.raises(CompileError) as error:
        imported(model)
    assert "local.Magic: 'first', 'second'" in str(error.value)
    assert "ImageDecoder: 'photo'" in str(error.value)


def test_refused_attributes_and_types_are_in_the_same_list():
    function = """<domain: "local", opset_import: ["" : 21, "local" : 1]>
        Block (x) => (z) { [spell] y = local.Magic(x) [leak] z = Relu<slope = 1.0>(y) }"""
    graph = """(float[2] x, string[2] words) => (float[2] y, string[2] same) {
        [block] a = local.Block(x)
        [act] b = Gelu<approximate = "fast">(a)
        [victim] c = MatMul(b, wide)
        [drop] d = Dropout(c, half, yes)
        [text] y = Cast<to = 8>(d)
        same = Identity(words)
    }"""
    model = parse(graph, functions=function, wide=normal(5, 3), half=np.float32(0.5), yes=True)
    with pytest.raises(CompileError) as error:
        imported(model)
    lines = [(line.split()[0], line.split()[-1]) for line in str(error.value).splitlines()[1:]]
    assert lines == [
        ("Cast", "'text'"),
        ("Dropout", "'drop'"),
        ("Gelu", "'act'"),
        ("Relu", "'block/leak'"),
        ("an", "'same'"),
        ("local.Magic:", "'spell'"),
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_node("MatMul", normal(2, 3), normal(4, 5)), r"'layer' \(MatMul\).* 3 and 4"),
        (one_node("Add", normal(2), np.arange(2)), "float32 and int64"),
        (one_node("Add", normal(2), normal(3)), "are 2 and 3"),
        (one_node("Softmax", normal(2), axis=3), "axis 3 is out of range"),
        (one_node("Relu", normal(2), slope=2.0), "slope"),
        (one_node("Gelu", normal(2), approximate="fast"), "'fast', but must be one of"),
        (
            one_node("DepthToSpace", normal(4), blocksize=2),
            r"cannot be applied to \[float32\[4\]\]",
        ),
        (one_node("Conv", normal(1, 3, 4, 4), normal(2, 2, 1, 1)), "channels.* 3 and 2"),
        (one_node("Cast", normal(2), to=17), "float8_e4m3fn is not supported"),
        (one_node("Abs", np.complex64([1])), "input 'x0': the type complex64"),
        (one_node("Add", normal(2), normal(2), opset=6), "opset 6"),
        (one_node("Abs", normal(2), opset=999), "opset 999"),
        ([parse("(float[2] x) => (float[2] y) { y = Add(x, ghost) }")], "computes 'ghost'"),
        ([parse("(float[2] x) => (float[2] y) { y = Abs(z) z = Abs(y) }")], "cycle"),
        ([parse("(float[] x) => (float[] y) { y = Abs(x) }")], "'x' has no shape"),
    ],
)
def test_a_faulty_model_is_named_as_such(model, message):
    with pytest.raises(CompileError, match=message):
        imported(model[0])


def test_nodes_may_be_out_of_order():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(z) z = Abs(x) }")
    assert interpreted(model, np.float32([1, -2]))[0].tolist() == [-1, -2]


def test_local_functions_take_attributes_and_defaults():
    functions = """
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["local" : 1]>
        Twice <slope> (x) => (z) {
            y = local.Leak<slope: float = @slope>(x)
            z = local.Leak(y)
        }"""
    graph = "(float[2] x) => (float[2] y) { y = local.Twice<slope = 0.25>(x) }"
    [y] = interpreted(parse(graph, functions=functions), np.float32([-8, 3]))
    assert y.tolist() == [-1, 3]


def test_a_recursive_function_is_refused():
    function = '<domain: "local", opset_import: ["local" : 1]> F (x) => (y) { y = local.F(x) }'
    with pytest.raises(CompileError, match="recurse"):
        imported(parse("(float[2] x) => (float[2] y) { y = local.F(x) }", functions=function))


@RUNS
def test_branches_may_give_different_sizes(run):
    model = parse("""(bool c, float["n"] x) => (float[] y) {
        chosen = If(c) <
            then_branch = yes () => (float[] r) { r = Concat<axis = 0>(x, x) },
            else_branch = no () => (float[] r) { r = Constant<value = float[1] {7}>() }
        >
        y = Neg(chosen)
    }""")
    for condition in (True, False):
        assert_like_onnxruntime(model, np.array(condition), normal(3), run=run)


@RUNS
def test_a_loop_grows_its_state_until_the_data_stop_it(run):
    model = parse(
        """(int64 trips, float[1] x) => (float[] grown, float[] sums) {
            grown, sums = Loop(trips, yes, x) <body = step (int64 n, bool c, float[] old)
                    => (bool again, float[] new, float total) {
                total = ReduceSum<keepdims = 0>(old)
                again = Less(total, limit)
                new = Concat<axis = 0>(old, old)
            }>
        }""",
        yes=True,
        limit=np.float32(10),
    )
    for trips in (2, 99):
        assert_like_onnxruntime(model, np.array(trips), np.float32([1.5]), run=run)


@pytest.mark.parametrize("shape", ["", "[1]"])
def test_a_body_gets_its_number_and_condition_in_the_rank_that_it_declares(shape):
    model = parse(f"""(int64 trips, bool{shape} go, float[4, 3] x) => (float[] rows, bool[] ons) {{
        rows, ons = Loop(trips, go) <body = step (int64{shape} n, bool{shape} c)
                => (bool[] again, float[] row, bool[] flag) {{
            again = Identity(c)
            row = Gather(x, n)
            flag = Not(c)
        }}>
    }}""")
    assert_like_onnxruntime(model, np.array(2), np.array([True] if shape else True), normal(4, 3))


def test_a_body_stops_a_loop_that_was_given_no_condition():
    model = parse(
        """(int64 trips) => (int64[] numbers) {
            numbers = Loop(trips, "") <body = step (int64 n, bool c) => (bool again, int64 m) {
                again = Less(n, two)
                m = Identity(n)
            }>
        }""",
        two=2,
    )
    assert_like_onnxruntime(model, np.array(9))


def test_a_loop_whose_condition_stays_true_is_counted():
    model = parse(
        """(float["n", 3] x) => (float[] rows) {
            shape = Shape<end = 1>(x)
            trips = Squeeze(shape)
            rows = Loop(trips, yes) <body = step (int64 n, bool c) => (bool again, float[3] row) {
                again = Identity(c)
                row = Gather(x, n)
            }>
        }""",
        yes=True,
    )
    assert "scf.for" in op_names(imported(model))
    assert_like_onnxruntime(model, normal(4, 3))


def test_sequences_of_known_length():
    model = parse(
        """(float[3, "n"] x) => (float[] y) {
            rows = SplitToSequence<keepdims = 0>(x)
            negated = SequenceMap(rows) <body = each (float[] row) => (float[] r) { r = Neg(row) }>
            first = SequenceAt(rows, zero)
            longer = SequenceInsert(negated, first)
            shorter = SequenceErase(longer, zero)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(shorter)
        }""",
        zero=0,
    )
    assert_like_onnxruntime(model, normal(3, 2))


@pytest.mark.parametrize("width", [4, 8, 5])
def test_a_branch_that_cannot_fit_fails_only_if_it_is_taken(width):
    model = parse(
        """(float[1, n] x, bool wide) => (float[1, 2] y) {
            y = If(wide) <
                then_branch = t () => (float[] a) { a = MatMul(x, eight) },
                else_branch = e () => (float[] b) { b = MatMul(x, four) }>
        }""",
        eight=normal(8, 2),
        four=normal(4, 2),
    )
    if width == 5:
        with pytest.raises(tensmith.CompileError, match=r"\(MatMul\).* 5"):
            tensmith.compile(model, shapes={"x": (1, width)})
        return
    loaded = tensmith.load(tensmith.compile(model, shapes={"x": (1, width)}), threads=1)
    x, fits = normal(1, width), np.array(width == 8)
    np.testing.assert_allclose(loaded(x, fits), *by_onnxruntime(model, x, fits), rtol=1e-5)
    with pytest.raises(tensmith.RunError, match=r"branch that is taken cannot run.*\(MatMul\)"):
        loaded(x, ~fits)
