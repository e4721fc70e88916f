"""LLVM's FileCheck directives, through the `filecheck` package."""

import contextlib
import io
import tempfile
from pathlib import Path

from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options


def filecheck(output: str, checks: str, prefix: str = "CHECK") -> None:
    """Fails unless `output` satisfies the directives in `checks`, of which there must be some."""
    report = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        expected, actual = Path(folder, "checks"), Path(folder, "output")
        expected.write_text(checks)
        actual.write_text(output)
        arguments = [
            "filecheck",
            str(expected),
            f"--input-file={actual}",
            f"--check-prefix={prefix}",
        ]
        with contextlib.redirect_stdout(report), contextlib.redirect_stderr(report):
            status = Matcher.from_opts(parse_argv_options(arguments)).run()
    assert status == 0, f"{report.getvalue()}\nThe output was:\n{output}"
