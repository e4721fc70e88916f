"""The passes between generated kernels and a module that can be serialized."""

from tensmith.compiler.host.batches import FormBatches, PlanMemory
from tensmith.compiler.host.lower import LowerToHal
from tensmith.compiler.host.memoize import InlineLookups, OutlineMemoizeRegions
from tensmith.compiler.host.resource_caches import MaterializeResourceCaches
from tensmith.compiler.host.sinking import SinkIntoMemoizeRegions
from tensmith.compiler.host.unrolling import UnrollLoops
from tensmith.compiler.ir import Pass
from tensmith.compiler.rewriting.cse import CommonSubexpressions

HOST_PASSES: tuple[Pass, ...] = (
    UnrollLoops(),
    FormBatches(),
    PlanMemory(),
    LowerToHal(),
    # Equal sizes become one value, so that a region computes each once and has few keys.
    CommonSubexpressions(),
    SinkIntoMemoizeRegions(),
    # First, so that the initializers that record come after those that prepare executables.
    MaterializeResourceCaches(),
    OutlineMemoizeRegions(cache_dynamic=256),
    InlineLookups(),
    CommonSubexpressions(),  # drops the constants that only the regions used
)
