import pytest

from tensmith import CompileError
from tensmith.tools.export import names


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("models/ResNet-50.v2.onnx", "ResNet_50_v2"),
        ("3d.onnx", "model_3d"),
        ("features.onnx", "model_features"),
        ("Tensmith.tsm", "model_Tensmith"),
        ('_"$(net)";.onnx', "net"),
        ("模型.onnx", "model"),
        ("x" * 200, "x" * 64),
        (object(), "model"),
    ],
)
def test_any_file_gives_a_name_that_may_be_used(source, name):
    assert names.checked(names.name_of(source)) == name


@pytest.mark.parametrize(
    "name", ["", "my-net", "../net", "net\n", "é", "stdio", "tsm", "x" * 65, 3]
)
def test_a_name_that_is_given_is_never_changed(name):
    with pytest.raises(CompileError, match="the name "):
        names.checked(name)
