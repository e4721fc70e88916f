"""How unsupported ops are listed."""

import pytest

from tensmith.compiler.frontends.refusals import refuse_unsupported
from tensmith.errors import CompileError


def test_each_op_is_listed_once_with_its_first_layers():
    uses = [("Zip", layer) for layer in "edcbaa"] + [("Add", "f"), ("Add", "f")]
    with pytest.raises(CompileError) as refusal:
        refuse_unsupported(uses)
    assert str(refusal.value).splitlines() == [
        "the model uses ops that are not supported:",
        "  Add: 'f'",
        "  Zip: 'e', 'd', 'c' and 2 more",
    ]
