/* The two instructions that tell an x86 CPU's features. features.py knows what the bits mean. */
#include "kernel.h"

#ifdef __x86_64__

TSM_EXPORT void tsm_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
  __asm__("cpuid"
          : "=a"(registers[0]), "=b"(registers[1]), "=c"(registers[2]), "=d"(registers[3])
          : "a"(leaf), "c"(subleaf));
}

/* The kinds of register that the operating system saves. Needs the feature OSXSAVE. */
TSM_EXPORT uint32_t tsm_saved_state(void) {
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

#endif
