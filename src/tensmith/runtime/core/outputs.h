/* Tensors on their way to a caller. */
#ifndef TSM_OUTPUTS_H
#define TSM_OUTPUTS_H

#include "buffer.h"

typedef struct {
  /* It is on the host and nothing else refers to it, or else it is the caller's own memory. */
  tsm_buffer *buffer;
  tsm_dtype dtype;
  int32_t rank;
  int64_t shape[TSM_MOST_AXES];
} tsm_output;

/* `count` outputs with no buffers, or NULL. */
tsm_output *tsm_outputs_create(uint32_t count);

/* Also releases their buffers. It does nothing for NULL. */
void tsm_outputs_free(tsm_output *outputs, uint32_t count);

/* Whether a C caller's array can take a tensor for each of `specs`, as far as is known before. */
tsm_status tsm_check_outputs(const tsm_tensor *tensors, size_t count, const tsm_tensor_spec *specs,
                             uint32_t expected, const char *role);

/* Gives the CPU's outputs to a C caller, as `tsm_call` describes: all of them, or none. */
tsm_status tsm_deliver(tsm_output *outputs, const tsm_tensor_spec *specs, uint32_t count,
                       tsm_tensor *tensors, const char *role);

#endif
