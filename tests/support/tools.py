"""System tools and optional packages that some tests need."""

import importlib
import os
import shutil

import pytest


def require(*names):
    """The first of `names` that is on the PATH, as in `require("FileCheck-14", "FileCheck")`."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or missing(" or ".join(names))


def require_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(f"the Python package {name}")


def missing(what):
    """Skips the test, or fails it where everything is meant to be installed."""
    if os.environ.get("TENSMITH_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{what} is not installed, and TENSMITH_REQUIRE_TOOLS=1", pytrace=False)
    pytest.skip(f"{what} is not installed")
