"""Variables, recurrent layers, control flow and signatures."""

import numpy as np
import pytest
from support.onnx_models import normal
from support.tflite_models import (
    File,
    Given,
    Graph,
    Spec,
    assert_alike,
    assert_like_litert,
    compiled,
    ints,
    one_op,
    table,
    variable,
)

import tensmith
from benchmarks.tflite import LiteRt, as_list

VECTOR, COUNT, TRUTH, HANDLE = Spec(shape=(3,)), Spec("int32"), Spec("bool"), Spec("resource")
TANH = 4


def assert_calls_like_litert(source, x):
    model, reference = tensmith.load(tensmith.compile(source)), LiteRt(source)
    first = as_list(model(x))
    assert_alike(first, reference(x))
    for other in (-x, x):
        assert_alike(as_list(model(other)), reference(other))
    model.reset()
    assert_alike(as_list(model(x)), first)


def lstm_weights(seed=0, has_input_gate=True, has_extras=False):
    """For 3 inputs and 4 cells. The extras are peepholes, and a projection to 2 outputs."""

    def gates(*shape, count=4):
        kept = range(1 - has_input_gate, count)
        return [normal(*shape, seed=seed + n) if n in kept else None for n in range(count)]

    peepholes = gates(4, count=3) if has_extras else [None] * 3
    projection = [normal(2, 4), normal(2)] if has_extras else [None] * 2
    return [*gates(4, 3), *gates(4, 2 if has_extras else 4), *peepholes, *gates(4), *projection]


def recurrent(op, kind, x, *operands, to=None, **options):
    options = table(f"{kind}Options", fused_activation_function=TANH, **options)
    return pytest.param(one_op(op, Given(x), *operands, to=to, options=options), id=op)


SEQUENCE, STATE = normal(2, 5, 3), variable(2, 4)
RNN = normal(4, 3), normal(4, 4), normal(4), STATE


@pytest.mark.parametrize(
    "model",
    [
        recurrent("RNN", "RNN", normal(2, 3), *RNN),
        recurrent(
            "SVDF",
            "SVDF",
            normal(2, 3),
            normal(4, 3),
            normal(4, 5),
            normal(2),
            variable(2, 20),
            rank=2,
        ),
        recurrent(
            *("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", SEQUENCE),
            *(*lstm_weights(), STATE, STATE),
        ),
    ],
)
def test_a_recurrent_layer_keeps_its_state(model):
    assert_calls_like_litert(*model)


@pytest.mark.parametrize(
    "model",
    [
        recurrent(
            "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", normal(5, 2, 3), *RNN, time_major=True
        ),
        recurrent(
            *("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN", SEQUENCE),
            *(*RNN, *RNN, None, None, None),
            merge_outputs=True,
        ),
        recurrent(
            *("LSTM", "LSTM", normal(2, 3)),
            *(*lstm_weights(has_input_gate=False, has_extras=True), variable(2, 2), STATE),
            *(None, *normal(3, 4)),
            cell_clip=0.3,
            proj_clip=0.5,
        ),
        recurrent(
            *("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", normal(5, 2, 3)),
            *(*lstm_weights(has_extras=True), variable(2, 2), STATE),
            time_major=True,
        ),
        recurrent(
            *("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM", SEQUENCE),
            *(*lstm_weights(), *lstm_weights(9), *[STATE] * 4, *[None] * 9),
            to=[Spec(), Spec()],
            time_major=False,
        ),
    ],
)
def test_recurrent_layers(model):
    assert_like_litert(*model)


def handle(graph):
    return graph.op(
        "VAR_HANDLE",
        to=HANDLE,
        options=table("VarHandleOptions", container="", shared_name="total"),
    )


def with_total():
    """A file whose variable starts at a value that has to be computed."""
    file = File()
    start = Graph(file)
    start.op("ASSIGN_VARIABLE", handle(start), start.op("EXP", normal(3), to=VECTOR), to=[])
    return file, table("CallOnceOptions", init_subgraph_index=start.number)


def add_to(graph, total, x):
    """Gives the value from before."""
    old = graph.op("READ_VARIABLE", total, to=VECTOR)
    graph.op("ASSIGN_VARIABLE", total, graph.op("ADD", old, x, to=VECTOR), to=[])
    return old


def test_signatures_share_a_variable():
    file, once = with_total()
    adding, reading = file.main, Graph(file)
    for graph in adding, reading:
        graph.op("CALL_ONCE", to=[], options=once)
    adding.returns(add_to(adding, handle(adding), adding.input(VECTOR))).sign("add", ["x"], ["old"])
    reading.returns(reading.op("READ_VARIABLE", handle(reading), to=VECTOR)).sign(
        "read", [], ["now"]
    )
    model, x = tensmith.load(tensmith.compile(bytes(file))), normal(3, seed=1)
    oracle = LiteRt(bytes(file)).interpreter.get_signature_runner
    for _ in range(2):
        assert_alike([model.functions["add"](x=x)], [oracle("add")(x=x)["old"]])
        assert_alike([model.functions["read"]()], [oracle("read")()["now"]])


def test_a_value_takes_the_type_and_shape_that_each_signature_gives_its_name():
    file = File()
    for name, graph, spec in [("floats", file.main, VECTOR), ("count", Graph(file), COUNT)]:
        total = graph.op("ADD", graph.input(spec), graph.input(spec), to=spec)
        graph.returns(total).sign(name, ["x", name], ["y"])
    model = tensmith.load(tensmith.compile(bytes(file), values={"x": 2, "count": 3}))
    assert model.functions["floats"]([0.5, 1, 2]).tolist() == [2.5, 3, 4]
    assert model.functions["count"]().tolist() == 5


def test_a_loop_changes_a_variable_through_its_handle():
    file, once = with_total()
    main, test, body = file.main, Graph(file), Graph(file)
    turn, _, _ = map(test.input, (COUNT, HANDLE, VECTOR))
    test.returns(test.op("LESS", turn, np.int32(3), to=TRUTH))
    turn, total, x = map(body.input, (COUNT, HANDLE, VECTOR))
    body.returns(body.op("ADD", turn, np.int32(1), to=COUNT), total, add_to(body, total, x))
    main.op("CALL_ONCE", to=[], options=once)
    options = table(
        "WhileOptions", cond_subgraph_index=test.number, body_subgraph_index=body.number
    )
    carried = np.int32(0), handle(main), main.input(VECTOR)
    main.returns(main.op("WHILE", *carried, to=[COUNT, HANDLE, VECTOR], options=options)[2])
    assert_calls_like_litert(bytes(file), normal(3))


def test_a_loop_may_grow_what_it_carries():
    file = File()
    main, test, body = file.main, Graph(file), Graph(file)
    length = test.op(
        "SHAPE", test.input(Spec(shape=(-1,))), to=COUNT, options=table("ShapeOptions", out_type=2)
    )
    test.returns(test.op("LESS", length, ints(20), to=TRUTH))
    x = body.input(Spec(shape=(-1,)))
    body.returns(
        body.op("CONCATENATION", x, body.op("SIN", x), options=table("ConcatenationOptions"))
    )
    options = table(
        "WhileOptions", cond_subgraph_index=test.number, body_subgraph_index=body.number
    )
    main.returns(main.op("WHILE", main.input(VECTOR), options=options))
    assert_like_litert(bytes(file), normal(3), run=compiled)


def applying(file, op):
    graph = Graph(file)
    return graph.returns(graph.op(op, graph.input(VECTOR), to=VECTOR)).number


@pytest.mark.parametrize("holds", [False, True])
def test_branches(holds):
    file = File()
    main = file.main
    options = table(
        "IfOptions",
        then_subgraph_index=applying(file, "SIN"),
        else_subgraph_index=applying(file, "COS"),
    )
    main.returns(main.op("IF", main.input(TRUTH), main.input(VECTOR), to=VECTOR, options=options))
    assert_like_litert(bytes(file), np.array(holds), normal(3))


def test_a_composite_is_its_decomposition():
    file = File()
    options = table(
        "StableHLOCompositeOptions", name="sine", decomposition_subgraph_index=applying(file, "SIN")
    )
    main, x = file.main, normal(3)
    main.returns(main.op("STABLEHLO_COMPOSITE", main.input(VECTOR), to=VECTOR, options=options))
    assert_alike(compiled(bytes(file), x), [np.sin(x)])
