"""Files that earlier versions saved must keep working."""

import platform
import sys
from pathlib import Path

import pytest

import tensmith

FORMAT_1 = Path(__file__).with_name("format1") / "model.tsm"


def test_format_1_opens():
    functions = tensmith.Program.open(FORMAT_1).manifest.functions
    assert [function.name for function in functions] == ["embed", "square_until", "count"]


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="its code is for x86-64 Linux"
)
def test_format_1_runs():
    embed, square_until, count = tensmith.load(FORMAT_1).functions.values()
    assert embed([2, 0]).tolist() == [[8, 7], [2, 3]]
    with pytest.raises(tensmith.RunError, match="lookup"):
        embed([3])
    assert square_until([2, -3], 10).tolist() == [16, 81]
    assert [count(), count()] == [1, 2]
