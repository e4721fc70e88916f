from pathlib import Path

import pytest
from support.mlir import cases
from support.values import check_and_compare

from tensmith.compiler.rewriting.decompose import DecomposeAttention, DecomposeSoftmax


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("decompose.mlir")))
def test_case(text):
    check_and_compare(text, DecomposeAttention(), DecomposeSoftmax())
