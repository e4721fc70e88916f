"""Runs a Python program, in which `import onnxruntime` gives `tensmith.ort`."""

import os
import runpy
import sys
from types import ModuleType

import tensmith.ort
from tensmith.tools import stand_in

_USAGE = "usage: python -m tensmith.ort (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def main() -> None:
    """The program sees the arguments and the path that `python` itself would give it."""
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            _prepare(["-m", *arguments], os.getcwd())
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            _prepare(["-c", *arguments], "")
            program = sys.modules["__main__"] = ModuleType("__main__")
            exec(compile(code, "<string>", "exec"), vars(program))
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"cannot run {script}: there is no such file")
            _prepare([script, *arguments], os.path.dirname(os.path.realpath(script)))
            runpy.run_path(script, run_name="__main__")
        case ["-h" | "--help"]:
            print(f"{_USAGE}\n\n{__doc__}")
        case _:
            print(_USAGE, file=sys.stderr)
            sys.exit(2)


def _prepare(arguments: list[str], folder: str) -> None:
    sys.argv[:] = arguments
    if not sys.flags.safe_path:
        sys.path[0] = folder
    tensmith.ort.install()
    inherited = filter(None, [stand_in.FOLDER, os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(inherited)


if __name__ == "__main__":
    main()
