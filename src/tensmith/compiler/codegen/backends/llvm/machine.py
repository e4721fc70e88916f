"""Runs LLVM on a module's text."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding

from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.errors import InternalError


def emit_object(source: str, target: LlvmTarget) -> bytes:
    with _optimized(source, target) as module:
        return bytes(_machine(target).emit_object(module))


def emit_assembly(source: str, target: LlvmTarget) -> str:
    with _optimized(source, target) as module:
        return str(_machine(target).emit_assembly(module))


@cache
def _machine(target: LlvmTarget) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    # Naming the real CPU here would let in features that the loader does not check.
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.baseline, features, opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def _optimized(source: str, target: LlvmTarget) -> Iterator[Any]:
    """Schedules have tiled, unrolled and vectorised already, so this only tidies up."""
    machine = _machine(target)
    with binding.create_context() as context, _parse(source, context) as module:
        module.data_layout = str(machine.target_data)
        passes = binding.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))
        yield module


def _parse(source: str, context: Any) -> Any:
    try:
        module = binding.parse_assembly(source, context)
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM refused a kernel: {error}") from None
    return module
