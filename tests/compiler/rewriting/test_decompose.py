from pathlib import Path

import pytest
from support.mlir import cases
from support.values import check_and_compare

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import tsm
from tensmith.compiler.rewriting.decompose import DecomposeSoftmax, decompose_attention


class DecomposeAttention:
    """The pipeline decomposes only the attention that no schedule takes."""

    name = "decompose-attention"

    def run(self, module):
        shapes = Shapes(module)
        for op in module.find(tsm.AttentionOp):
            decompose_attention(op, shapes)


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("decompose.mlir")))
def test_case(text):
    check_and_compare(text, DecomposeAttention(), DecomposeSoftmax())
