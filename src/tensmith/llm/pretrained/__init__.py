"""From a folder of transformers to a program. Only this package imports PyTorch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensmith
from tensmith.compiler import pipeline, progress
from tensmith.compiler.ir.passes import collector_paused
from tensmith.errors import CompileError
from tensmith.formats.program import Program
from tensmith.llm.description import Description
from tensmith.llm.options import Options
from tensmith.llm.pretrained import reading, tracing, trial
from tensmith.tools.model_folders import files_in

_CALIBRATION_WINDOW = 256  # tokens


@progress.shown()
@collector_paused()
def compile_folder(folder: Path, options: Options) -> Program:
    pipeline.passes(options.targets, options.precision, options.weights)  # to refuse them at once
    with reading.quiet():
        progress.report("read")
        config = reading.read_config(folder)
        tokenizer = reading.read_tokenizer(folder, config)
        model = reading.read_model(folder, config)
        capacity = reading.limit_positions(model, options.capacity)
        samples = None
        if options.calibration is not None:
            if config.is_encoder_decoder:
                raise CompileError("calibration is only for models that have no encoder")
            samples = [*_samples(options.calibration, tokenizer, capacity)]
        progress.report("trace")
        traced = tracing.trace(model)
        rows = options.rows if trial.can_share_steps(model, traced) else 1
    program = tensmith.compile(
        {name: entry.program for name, entry in traced.entries.items()},
        shapes={name: entry.shapes for name, entry in traced.entries.items()},
        state=traced.state,
        capacity=capacity,
        rows=rows,
        cache=options.cache,
        targets=options.targets,
        precision=options.precision,
        weights=options.weights,
        calibration=samples,
    )
    description = Description(
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        template=reading.template_of(tokenizer),
        named_tokens=dict(tokenizer.special_tokens_map),
        generating=reading.generating_of(model, traced.vocabulary),
        vocabulary=traced.vocabulary,
        capacity=capacity,
        rewinds=traced.layout.rewinds,
    )
    manifest = replace(program.manifest, metadata=description.to_metadata())
    return Program(manifest, program.blobs, files_in(folder))


def _samples(texts: Sequence[str], tokenizer: Any, capacity: int) -> Iterator[dict[str, object]]:
    """Each is the first call of a row."""
    window = min(_CALIBRATION_WINDOW, capacity)
    for tokens in tokenizer(list(texts)).input_ids:
        for start in range(0, len(tokens), window):
            yield {"input_ids": [tokens[start : start + window]], "lengths": [0], "rows": [0]}
