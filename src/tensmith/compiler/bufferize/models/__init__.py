"""How each op bufferizes. Importing this package registers all the models."""

from tensmith.compiler.bufferize.models import (
    branches,
    functions,
    loops,
    seams,
    sources,
    structured,
    views,
)

__all__ = ["branches", "functions", "loops", "seams", "sources", "structured", "views"]
