"""Writing tests as MLIR text."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support.filecheck import filecheck
from support.tools import require

from tensmith.compiler import mlir
from tensmith.compiler.ir import Diagnostic
from tensmith.compiler.ir.passes import run_passes


def parse(text):
    return mlir.parse(text, allow_unregistered=True)


def transform(text, *passes):
    """The module after the passes, verified after each."""
    module = parse(text)
    run_passes(module, passes, [lambda module, _: mlir.verify(module)])
    return module


def check(text, *passes, prefix="CHECK"):
    """Runs the passes, holds the output to the CHECK lines of `text`, and returns the module."""
    module = transform(text, *passes)
    filecheck(assert_round_trips(module), text, prefix)
    return module


def assert_round_trips(module):
    """Both forms of the module read back as the same IR. Returns the custom form."""
    custom, generic = mlir.to_text(module), mlir.to_text(module, generic=True)
    for text in custom, generic:
        assert mlir.to_text(parse(text), generic=True) == generic
    return custom


def assert_refused(text, message, *passes):
    with pytest.raises(Diagnostic, match=re.escape(message)):
        transform(text, *passes)


def cases(path):
    """The cases of a file, split at `// -----`, for `pytest.mark.parametrize`."""
    params = []
    for line, case in mlir.split_cases(Path(path).read_text()):
        symbol = re.search(r"func (?:public )?@([\w.]+)", case)
        params.append(pytest.param(case, id=symbol[1] if symbol else f"line{line}"))
    return params


def iree_opt(text, *flags):
    """What upstream's tool makes of `text`, in generic form."""
    tool = require(str(Path(sysconfig.get_path("scripts"), "iree-opt")), "iree-opt")
    command = [tool, "--allow-unregistered-dialect", "--mlir-print-op-generic", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
