"""Weaves independent chains of ops together.

A core looks only so far ahead. Given long chains one after another, it waits on each op's latency.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.ir import Operation


@contextmanager
def interleaved(e: Emitter) -> Iterator[None]:
    """No store that is emitted inside may touch what another chain loads or stores."""
    block, start = e.block, len(e.block.ops)
    yield
    ops = block.ops[start:]
    if any(op.regions for op in ops):
        return
    # Each op comes as late as it can, so that few values are live at once.
    steps_left: dict[Operation, int] = {}
    for op in reversed(ops):
        users = (user for result in op.results for user in result.users)
        steps_left[op] = 1 + max((steps_left[user] for user in users), default=0)
    for op in sorted(ops, key=lambda op: -steps_left[op]):
        block.insert(op)
