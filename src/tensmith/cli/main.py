"""The `tensmith` command.

A command is a module beside this one that defines `command`, with its summary as the first line of
its docstring. Only the command that runs is imported. To fail, it raises a `tensmith.Error`
(status 1) or a `click.UsageError` (status 2).
"""

import ast
import atexit
import errno
import gc
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from tensmith import __version__
from tensmith.errors import Error, InternalError, explain_missing_package

_FOLDER = Path(__file__).parent
_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True}


class _LazyGroup(click.Group):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Click lists and suggests commands by these stand-ins.
        for name in {path.stem for path in _FOLDER.glob("[!_.]*.py")} - {"main"}:
            self.add_command(click.Command(name))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            return None
        command: click.Command = import_module(f"tensmith.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InternalError:
            raise  # A bug report needs the traceback.
        except Error as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            raise click.ClickException(explain_missing_package(error)) from None
        except MemoryError:
            raise click.ClickException("out of memory") from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # Click ends quietly on a closed pipe.
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(cause) from None


def _summary(name: str) -> str:
    docstring = ast.get_docstring(ast.parse((_FOLDER / f"{name}.py").read_bytes())) or ""
    return docstring.partition("\n")[0]


@click.group("tensmith", cls=_LazyGroup, context_settings=_SETTINGS)
@click.version_option(__version__, message="tensmith %(version)s")
def main() -> None:
    """Compile machine-learning models ahead of time, and run them."""
    atexit.register(gc.freeze)  # or Python would go through all of a model's IR as it exits
