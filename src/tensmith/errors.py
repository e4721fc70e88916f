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
