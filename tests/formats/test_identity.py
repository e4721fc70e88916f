import pytest

from tensmith.formats.identity import may_be_same_model


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ops:w:now", "ops:w:now", True),
        ("ops:w:now", "other:w:now", False),
        ("ops:w:now", "other:w:later", True),
        ("ops:w:now", "other:v:later", False),
        ("early", "early", True),
        ("early", "other", False),
        ("early", "ops:w:now", True),
    ],
)
def test_identities_are_compared_by_what_both_have(first, second, expected):
    assert may_be_same_model(first, second) == may_be_same_model(second, first) == expected
