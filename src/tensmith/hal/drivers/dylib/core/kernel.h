/* Kernel ABI 1: all that a kernel and the CPU driver know of each other. */
#ifndef TSM_KERNEL_H
#define TSM_KERNEL_H

#include <stdatomic.h>
#include <stdint.h>

#ifndef TSM_EXPORT
#ifdef _WIN32
#define TSM_EXPORT __declspec(dllexport)
#else
#define TSM_EXPORT __attribute__((visibility("default")))
#endif
#endif

/* What the workgroups of one dispatch share. */
typedef struct tsm_dispatch {
  void *const *bindings;     /* The start of each bound range. Ranges may alias. */
  const int64_t *constants;  /* The push constants, fixed when the dispatch was recorded. */
  const int64_t *parameters; /* The values that came with this submission. */
  _Atomic int32_t *status;   /* Storing anything but 0 fails the submission. */
  uint32_t workgroup_count[3];
} tsm_dispatch;

/* Runs one workgroup. `scratch` is 64-byte aligned, as large as the executable asked for, and
 * this thread's alone. Its contents are undefined on entry. */
typedef void tsm_kernel(const tsm_dispatch *dispatch, uint32_t x, uint32_t y, uint32_t z,
                        void *scratch);

#endif
