"""An export takes and gives only numbers, and has the tables of its signatures as metadata."""

import json
from dataclasses import replace

from tensmith.formats.program import Program


def with_codes(program: Program) -> Program:
    manifest = program.manifest
    tables = {
        f"tensmith.{function.name}.{spec.name}": json.dumps(spec.keys or dict(spec.strings))
        for function in manifest.functions
        for spec in (*function.inputs, *function.outputs)
        if spec.has_table
    }
    functions = tuple(function.coded for function in manifest.functions)
    coded = replace(manifest, functions=functions, metadata={**manifest.metadata, **tables})
    return Program(coded, program.blobs, program.sources)
