"""WebAssembly, which an engine compiles again, for a processor that is not known here."""

from tensmith.compiler.targets.cpu import Core, CpuTarget

# The linker lets code into a memory that threads share only if it has the last two.
_FEATURES = ("simd128", "nontrapping-fptoint", "sign-ext", "bulk-memory", "atomics")

# V8 has 15 on x86. It loads all of a step's operands before it multiplies, which takes three more.
_REGISTERS = 12
# LLVM nests the steps of each sum, so unrolled steps would hold all their operands at once.
_CORE = Core(cycles_per_streamed_vector=0.7, unrolled_steps=1)


def _describe(name: str, *extras: str) -> CpuTarget:
    return CpuTarget(
        name=name,
        system="web",
        architecture="wasm32",
        triple="wasm32-unknown-unknown",
        baseline="mvp",
        cpu="mvp",
        features=(*_FEATURES, *extras),
        vector_bytes=16,
        vector_registers=_REGISTERS,
        has_masks=False,
        has_fma=False,  # Relaxed SIMD fuses a product or not, as the processor likes.
        has_rounding=True,
        has_f16_conversion=False,
        has_nan_maximum=False,  # It has the op, but x86 takes eight instructions for it.
        l2_bytes=512 << 10,
        l1_bytes=32 << 10,
        core=_CORE,
    )


WEB = {
    target.name: target
    for target in (_describe("cpu:wasm32-relaxed", "relaxed-simd"), _describe("cpu:wasm32"))
}
