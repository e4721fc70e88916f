"""From a folder of transformers to a program. Only this package imports PyTorch."""

from dataclasses import replace
from pathlib import Path

from tensmith.compiler import pipeline, progress
from tensmith.compiler.families import families_for
from tensmith.compiler.families.cpu import Cpu
from tensmith.compiler.ir.passes import collector_paused
from tensmith.compiler.state.options import StateOptions
from tensmith.errors import CompileError
from tensmith.formats.program import Program
from tensmith.llm.description import Description
from tensmith.llm.options import Options
from tensmith.llm.pretrained import fitting, reading, tracing, trial
from tensmith.tools.model_folders import files_in


@progress.shown()
@collector_paused()
def compile_folder(folder: Path, options: Options) -> Program:
    precision = options.precision or ("int8" if options.weights in ("int8", "int4") else "f32")
    pipeline.passes(options.targets, precision, options.weights)  # to refuse them at once
    with reading.quiet():
        progress.report("read")
        config = reading.read_config(folder)
        tokenizer = reading.read_tokenizer(folder, config)
        model = reading.read_model(folder, config)
        capacity = reading.limit_positions(model, options.capacity)
        progress.report("trace")
        traced = tracing.trace(model)
        rows = options.rows if trial.can_share_steps(model, traced, capacity) else 1
        rules, fitted = reading.generating_of(model, traced.vocabulary), None
        if options.weights == "int4" and fitting.suits(traced):
            fitted = fitting.fit(model, traced, tokenizer, rules, capacity, options.calibration)
        elif options.calibration:
            raise CompileError("calibration is only for models with no encoder or recurrent layer")
    entries = traced.entries | _shortcuts(traced.entries["main"], options)
    program = pipeline.compile_model(
        {name: entry.program for name, entry in entries.items()},
        shapes={name: entry.shapes for name, entry in entries.items()},
        state=StateOptions(traced.state, capacity, rows, options.cache),
        targets=options.targets,
        precision=precision,
        weights=options.weights,
        fitted=fitted,
    )
    description = Description(
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        template=reading.template_of(tokenizer),
        named_tokens=dict(tokenizer.special_tokens_map),
        generating=rules,
        vocabulary=traced.vocabulary,
        capacity=capacity,
        rewinds=traced.layout.rewinds,
        rounds=precision != "f32" or options.cache is not None,
    )
    manifest = replace(program.manifest, metadata=description.to_metadata())
    return Program(manifest, program.blobs, files_in(folder))


def _shortcuts(main: tracing.Entry, options: Options) -> dict[str, tracing.Entry]:
    """A GPU's kernels are much faster if they know of a single token. A CPU's are not."""
    if all(isinstance(family, Cpu) for family in families_for(options.targets)):
        return {}
    return {"one_token": main.pinned("new"), "one_token_of_one_row": main.pinned("new", "batch")}
