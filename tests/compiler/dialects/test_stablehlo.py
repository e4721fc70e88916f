"""The custom forms of StableHLO and CHLO, held to JAX's reading of them."""

from pathlib import Path

import pytest
from support.tools import require_module

from tensmith.compiler import mlir

TEXT = (Path(__file__).parent / "stablehlo.mlir").read_text()


def read_upstream(text):
    require_module("jax")
    with require_module("jax.interpreters.mlir").make_ir_context():
        return str(require_module("jaxlib.mlir.ir").Module.parse(text))


@pytest.mark.parametrize("generic", [False, True])
def test_upstream_reads_our_output_as_it_reads_the_source(generic):
    ours = mlir.to_text(mlir.parse(TEXT), generic)
    assert read_upstream(ours) == read_upstream(TEXT)
    assert mlir.to_text(mlir.parse(ours), generic) == ours
