import operator

import numpy as np
import pytest
from support.programs import assemble, program_of, scalar, tensor

import tensmith
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Global, Opcode
from tensmith.formats.manifest import Signature


def load(inputs, outputs, *functions, **rest):
    return tensmith.load(program_of([Signature("main", inputs, outputs)], functions, **rest))


def binary(opcode):
    main = assemble("main", "a b", f"c = {opcode} a b \n RETURN c")
    return load((scalar("a"), scalar("b")), (scalar("c"),), main)


@pytest.mark.parametrize(
    ("opcode", "left", "right", "expected"),
    [
        ("SUBTRACT", 2, 5, -3),
        ("DIVIDE", -9, 4, -2),
        ("DIVIDE", 2**62 + 1, -1, -(2**62) - 1),
        ("REMAINDER", -9, 4, -1),
        ("REMAINDER", 9, -4, 1),
        ("FLOOR_DIVIDE", -9, 4, -3),
        ("CEIL_DIVIDE", 9, 4, 3),
        ("CEIL_DIVIDE", -9, 4, -2),
        ("MINIMUM", -1, 1, -1),
        ("XOR", -1, 5, -6),
        ("SHIFT_LEFT", 3, 2, 12),
        ("SHIFT_LEFT", 3, 2**60, 0),
        ("SHIFT_RIGHT", -8, 1, -4),
        ("SHIFT_RIGHT", 8, -1, 0),
        ("EQUAL", 1000, 1000, 1),
        ("NOT_EQUAL", 1000, 1000, 0),
        ("LESS", 2, 2, 0),
        ("LESS_EQUAL", 2, 2, 1),
        ("SIGNED", 200, 8, -56),
        ("UNSIGNED", -56, 8, 200),
    ],
)
def test_arithmetic(opcode, left, right, expected):
    assert binary(opcode)(left, right) == expected


def truncated(left, right):
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def shift(count):
    return count if 0 <= count <= 64 else 64


EDGES = [0, 1, 63, 64, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 3**100]
INTEGERS = sorted({*EDGES, *(-each for each in EDGES)})
EXACT = {
    "ADD": operator.add,
    "SUBTRACT": operator.sub,
    "MULTIPLY": operator.mul,
    "DIVIDE": truncated,
    "REMAINDER": lambda a, b: a - b * truncated(a, b),
    "FLOOR_DIVIDE": operator.floordiv,
    "CEIL_DIVIDE": lambda a, b: -(-a // b),
    "MINIMUM": min,
    "MAXIMUM": max,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "SHIFT_LEFT": lambda a, b: a << shift(b),
    "SHIFT_RIGHT": lambda a, b: a >> shift(b),
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "SIGNED": lambda a, b: (a + 2 ** (b - 1)) % 2**b - 2 ** (b - 1),
    "UNSIGNED": lambda a, b: a % 2**b,
}


@pytest.mark.parametrize("opcode", EXACT)
def test_integers_are_exact_at_any_size(opcode):
    rights = [1, 8, 32, 33, 64, 128] if "SIGNED" in opcode else INTEGERS
    divides = "DIVIDE" in opcode or opcode == "REMAINDER"
    lines = [
        f"c = {opcode} {a} {b} \n ok = EQUAL c {int(EXACT[opcode](a, b))} \n ASSERT ok 0 c"
        for a in INTEGERS
        for b in rights
        if b or not divides
    ]
    assert load((), (), assemble("main", "", "\n".join([*lines, "RETURN"])))() == ()


def test_a_large_integer_is_spelled_out_and_an_endless_one_refused():
    main = assemble(
        "main",
        "n",
        "x = MOVE -3 \n JUMP 1",
        "x = MULTIPLY x x \n n = SUBTRACT n 1 \n BRANCH n 1 2",
        "x = SUBTRACT 0 x \n ASSERT 0 0 x \n RETURN",
    )
    model = load((scalar("n"),), (), main)
    with pytest.raises(tensmith.RunError, match=f"^{-(3**128)}$"):
        model(7)
    with pytest.raises(tensmith.RunError, match="grows past"):
        model(30)


@pytest.mark.parametrize("opcode", ["DIVIDE", "REMAINDER", "FLOOR_DIVIDE", "CEIL_DIVIDE"])
def test_division_by_zero(opcode):
    with pytest.raises(tensmith.RunError, match="division by zero"):
        binary(opcode)(1, 0)


def test_a_loop_whose_move_swaps():
    fibonacci = assemble(
        "main",
        "n",
        "a b = MOVE 0 1 \n JUMP 1",
        "more = LESS 0 n \n BRANCH more 2 3",
        "a = ADD a b \n a b = MOVE b a \n n = SUBTRACT n 1 \n JUMP 1",
        "RETURN a",
    )
    model = load((scalar("n"),), (scalar("f"),), fibonacci)
    assert [model(n) for n in range(8)] == [0, 1, 1, 2, 3, 5, 8, 13]


def test_recursion_goes_deeper_than_python_but_not_for_ever():
    total = assemble(
        "main",
        "n",
        "BRANCH n 1 2",
        "m = SUBTRACT n 1 \n rest = CALL 0 m \n all = ADD rest n \n RETURN all",
        "RETURN 0",
    )
    model = load((scalar("n"),), (scalar("total"),), total)
    assert model(5000) == 5000 * 5001 // 2
    with pytest.raises(tensmith.RunError, match="nest over"):
        model(-1)


def test_a_float_travels_as_its_bits():
    main = assemble("main", "x", f"y = XOR x {2**31} \n RETURN y")
    result = load((scalar("x", "float32"),), (scalar("y", "float32"),), main)(1.5)
    assert (result.dtype, result.shape, result) == (np.float32, (), -1.5)


def test_a_mutable_global_keeps_its_value_between_calls():
    main = assemble("main", "", "n = LOAD_GLOBAL 0 \n n = ADD n 1 \n STORE_GLOBAL 0 n \n RETURN n")
    start = assemble("start", "", "STORE_GLOBAL 0 10 \n RETURN")
    model = load((), (scalar("n"),), main, start, globals=[Global("n", True)], initializers=[1])
    assert [model(), model()] == [11, 12]


@pytest.mark.parametrize(("blame", "error"), [(1, tensmith.InputError), (0, tensmith.RunError)])
def test_assert(blame, error):
    main = assemble("main", "n", f"ok = LESS n 3 \n ASSERT ok {blame} 'got:' n \n RETURN")
    model = load((scalar("n"),), (), main)
    assert model(2) == ()
    with pytest.raises(error, match="got:7"):
        model(7)


def test_a_call_that_reads_its_input_on_the_host_follows_its_values():
    main = assemble(
        "main",
        "x",
        """
        n = LOAD x 4 4
        y = ALLOCATE_RESULT n
        device = DEVICE
        commands = CREATE_COMMANDS device
        FILL commands 0 0 n -1 1
        FINISH commands
        EXECUTE device commands 1 y
        RETURN y n
        """,
    )
    model = load((tensor("x", "int32", 2),), (tensor("y", "uint8", None),), main)
    for count in (3, 5, 0):
        assert model(np.array([0, count], np.int32)).tolist() == [255] * count
    with pytest.raises(tensmith.RunError, match="negative size"):
        model([0, -1])


def test_loads_and_stores_on_device_buffers_are_checked():
    blobs = Blobs()
    key = blobs.add(np.array([5, -6, 7], np.int16))
    main = assemble(
        "main",
        "offset",
        f"""
        device = DEVICE
        constant = CONSTANT_BUFFER device '{key}'
        value = LOAD constant offset 2
        y = ALLOCATE device 8
        STORE y 0 8 value
        RETURN y
        """,
    )
    model = load((scalar("offset"),), (tensor("y", "int64", 1),), main, blobs=blobs)
    assert model(2).tolist() == [-6]
    for offset in (6, -2):
        with pytest.raises(tensmith.RunError, match="outside a tensor of 3"):
            model(offset)


@pytest.mark.parametrize("allocation", ["ALLOCATE_RESULT", "ALLOCATE device", "ACQUIRE device"])
@pytest.mark.parametrize("size", [2**45, 2**80])
def test_more_than_the_memory_is_a_run_error(allocation, size):
    main = assemble("main", "", f"device = DEVICE \n y = {allocation} {size} \n RETURN")
    with pytest.raises(tensmith.RunError, match="out of memory"):
        load((), (), main)()


def test_opcodes_of_format_1_keep_their_numbers():
    groups = {
        0: "RETURN JUMP BRANCH CALL MOVE SELECT LOAD_GLOBAL STORE_GLOBAL ASSERT CREATE_CACHE "
        "CALL_CACHED",
        20: "ADD SUBTRACT MULTIPLY DIVIDE REMAINDER FLOOR_DIVIDE CEIL_DIVIDE MINIMUM MAXIMUM AND "
        "OR XOR SHIFT_LEFT SHIFT_RIGHT EQUAL NOT_EQUAL LESS LESS_EQUAL SIGNED UNSIGNED",
        50: "DEVICE CREATE_SET_LAYOUT CREATE_LAYOUT CREATE_EXECUTABLE_CACHE PREPARE",
        60: "CONSTANT_BUFFER ALLOCATE ALLOCATE_RESULT ACQUIRE RELEASE LOAD STORE",
        70: "CREATE_COMMANDS DISPATCH BARRIER COPY FILL FINISH EXECUTE",
    }
    for first, names in groups.items():
        for number, name in enumerate(names.split(), first):
            assert Opcode[name] == number
