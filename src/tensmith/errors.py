"""The errors that Tensmith raises. Each message names the cause."""


class Error(Exception):
    """The base of every error that Tensmith raises."""


class CompileError(Error):
    """The source model or a compile option cannot be used."""


class LoadError(Error):
    """A compiled file cannot be opened, or cannot run on this device."""


class InputError(Error):
    """A call's arguments do not fit the model's signature."""


class RunError(Error):
    """A call failed while it ran."""


class InternalError(Error):
    """A bug in Tensmith itself."""


def explain_missing_package(error: ModuleNotFoundError) -> str:
    """What to say when an install, such as a runtime-only one, lacks a package that is needed."""
    if error.name == "tensmith.compiler":
        return "this needs the compiler, which tensmith-runtime lacks: install the package tensmith"
    package = (error.name or "").partition(".")[0]
    if package in ("", "tensmith"):
        raise error
    return f"this needs the package {package}, which is not installed: pip install {package}"
