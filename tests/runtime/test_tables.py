"""What Python and C each spell out must agree."""

import re
from pathlib import Path

import pytest
from support.programs import copier, tensor

import tensmith
from tensmith.formats.bytecode import Opcode
from tensmith.formats.manifest import named_dtype
from tensmith.runtime import tables

CORE = Path(tables.__file__).with_name("core")


def enumeration(header, name):
    body = re.search(r"typedef enum {([^}]*)} " + name, (CORE / header).read_text())[1]
    numbers, number = {}, -1
    for member, given in re.findall(r"(?m)^ +(TSM_\w+)(?: = (\d+))?,", body):
        numbers[member] = number = int(given or number + 1)
    return numbers


def test_opcodes():
    assert enumeration("bytecode.h", "tsm_opcode") == {f"TSM_OP_{op.name}": op for op in Opcode}


def test_types():
    expected = {f"TSM_{name.upper()}": number for number, name in enumerate(tables.DTYPES, 1)}
    assert enumeration("tensmith.h", "tsm_dtype") == expected
    rows = re.findall(r'\[TSM_(\w+)\] = {"(\w+)", (\d+)}', (CORE / "dtype.c").read_text())
    assert rows == [(name.upper(), name, str(named_dtype(name).itemsize)) for name in tables.DTYPES]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (tensor("x", "datetime64[s]", 1), "type datetime64"),
        (tensor("x", "int8", *[1] * 65), "65 axes"),
    ],
)
def test_a_tensor_that_the_machine_cannot_describe(spec, cause):
    with pytest.raises(tensmith.LoadError, match=f"'x' has .*{cause}"):
        tensmith.load(copier(spec))
