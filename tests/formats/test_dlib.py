import random

import flatbuffers
import pytest

from tensmith.errors import LoadError
from tensmith.formats.dlib import DylibExecutable

FULL = DylibExecutable(
    ("first", "zweiter_ß"), b"\0library", "linux-x86_64", ("avx2",), (0, 2**33), 2
)


@pytest.mark.parametrize("executable", [FULL, DylibExecutable((), b"")])
def test_round_trip(executable):
    assert DylibExecutable.from_bytes(executable.to_bytes()) == executable


def test_the_first_two_fields_are_enough():
    builder = flatbuffers.Builder()
    library, name = builder.CreateByteVector(b"code"), builder.CreateString("main")
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(name)
    names = builder.EndVector()
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(0, names, 0)
    builder.PrependUOffsetTRelativeSlot(1, library, 0)
    builder.Finish(builder.EndObject(), b"DLIB")
    assert DylibExecutable.from_bytes(bytes(builder.Output())) == DylibExecutable(
        ("main",), b"code"
    )


def test_another_identifier_is_named():
    with pytest.raises(LoadError, match="SPVE"):
        DylibExecutable.from_bytes(FULL.to_bytes().replace(b"DLIB", b"SPVE"))


def test_every_truncation_is_a_load_error():
    data = FULL.to_bytes()
    for length in range(len(data.rstrip(b"\0"))):
        with pytest.raises(LoadError):
            DylibExecutable.from_bytes(data[:length])


def test_damage_raises_nothing_but_load_errors():
    generator, refused = random.Random(0), 0
    for _ in range(2000):
        data = bytearray(FULL.to_bytes())
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        try:
            DylibExecutable.from_bytes(bytes(data))
        except LoadError:
            refused += 1
    assert refused > 500
