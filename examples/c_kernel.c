#include "kernel.h"

/* y = a * x + y. Bindings: x and y, as floats. Push constants: their length, and a's bits. */
TSM_EXPORT void saxpy(const tsm_dispatch *dispatch, uint32_t group_x, uint32_t group_y,
                      uint32_t group_z, void *scratch) {
  const float *x = dispatch->bindings[0];
  float *y = dispatch->bindings[1];
  int64_t length = dispatch->constants[0];
  union {
    uint32_t bits;
    float value;
  } a = {(uint32_t)dispatch->constants[1]};

  int64_t groups = dispatch->workgroup_count[0];
  int64_t begin = length * group_x / groups, end = length * (group_x + 1) / groups;
  for (int64_t i = begin; i < end; i++) y[i] += a.value * x[i];
}
