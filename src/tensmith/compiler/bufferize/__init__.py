"""From tensors to buffers: One-Shot Bufferize, and what runs before and after it."""

from tensmith.compiler.bufferize import models as models
from tensmith.compiler.bufferize.empty_tensors import EliminateEmptyTensors
from tensmith.compiler.bufferize.one_shot import OneShotBufferize

__all__ = ["EliminateEmptyTensors", "OneShotBufferize"]
