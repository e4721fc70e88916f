"""Parts of the pipeline, for tests that start in the middle of it."""

from tensmith.compiler.host.unrolling import UnrollLoops
from tensmith.compiler.pipeline import passes

HOST_PASSES = passes()[passes().index(UnrollLoops()) :]
