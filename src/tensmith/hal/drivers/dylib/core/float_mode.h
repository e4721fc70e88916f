/* How a thread rounds, and whether it takes subnormal numbers for zeros. Kernels need the standard
 * mode in every thread, whatever the program or a library built with -ffast-math has set. */
#ifndef TSM_FLOAT_MODE_H
#define TSM_FLOAT_MODE_H

#include <stdint.h>

/* Returns the mode that the thread had. Writing the register is slow, so that is avoided. */
#if defined(__x86_64__)
#define TSM_STANDARD_FLOATS 0x1F80
static inline uint64_t tsm_set_float_mode(uint64_t mode) {
  const uint32_t raised_flags = 0x3F;
  uint32_t old, wanted = (uint32_t)mode;
  __asm__ volatile("stmxcsr %0" : "=m"(old));
  if ((old ^ wanted) & ~raised_flags) __asm__ volatile("ldmxcsr %0" : : "m"(wanted) : "memory");
  return old;
}
#elif defined(__aarch64__)
#define TSM_STANDARD_FLOATS 0
static inline uint64_t tsm_set_float_mode(uint64_t mode) {
  uint64_t old;
  __asm__ volatile("mrs %0, fpcr" : "=r"(old));
  if (old != mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  return old;
}
#else /* WebAssembly has no other mode. */
#define TSM_STANDARD_FLOATS 0
static inline uint64_t tsm_set_float_mode(uint64_t mode) { return mode; }
#endif

#endif
