import subprocess
import sys

import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import parse

import tensmith
from tensmith.cli.main import main


def without(packages, *arguments):
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({packages}));"
        "from tensmith.cli.main import main; main()"
    )
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )


def test_help_lists_the_commands_without_importing_them():
    result = without(["numpy", "rich"], "--help")
    assert result.returncode == 0
    assert "Compile a model to a .tsm file." in result.stdout


@pytest.mark.parametrize("command", ["compile", "run"])
def test_a_runtime_only_install_says_what_compiling_needs(command, tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), source)
    result = without(["llvmlite"], command, source)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: this needs the package llvmlite")


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_help(name):
    result = CliRunner().invoke(main, [name, "--help"])
    assert result.exit_code == 0
    assert result.output.startswith(f"Usage: tensmith {name}")


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"tensmith {tensmith.__version__}\n"


def test_a_mistyped_command_is_wrong_usage_with_a_suggestion():
    result = CliRunner().invoke(main, ["compil"])
    assert result.exit_code == 2
    assert "'compile'" in result.output
