"""The passes between generated kernels and a module that can be serialized."""

from tensmith.compiler.hal.batches import FormBatches, PlanMemory
from tensmith.compiler.hal.lower import LowerToHal
from tensmith.compiler.hal.memoize import InlineLookups, OutlineMemoizeRegions
from tensmith.compiler.hal.resource_caches import MaterializeResourceCaches
from tensmith.compiler.hal.sinking import SinkIntoMemoizeRegions
from tensmith.compiler.hal.unrolling import UnrollLoops
from tensmith.compiler.ir import Pass
from tensmith.compiler.optimize.cse import CommonSubexpressions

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
