from pathlib import Path

import pytest
from support.mlir import cases
from support.values import check_and_compare

from tensmith.compiler.rewriting.cse import CommonSubexpressions


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("cse.mlir")))
def test_case(text):
    check_and_compare(text, CommonSubexpressions())
