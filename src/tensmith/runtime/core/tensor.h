/* Checks the tensors that callers pass. Each function that fails leaves a message. */
#ifndef TSM_TENSOR_H
#define TSM_TENSOR_H

#include "program.h"

/* The bytes of a tensor, or -1 if no tensor can have that shape. */
int64_t tsm_size_of(tsm_dtype dtype, int32_t rank, const int64_t *shape);

bool tsm_is_aligned(const tsm_tensor *tensor);

/* Whether it can be read at all, whatever is expected of it. `role` is such as "input". */
tsm_status tsm_check_tensor(const tsm_tensor *tensor, const char *role, const char *name);

/* Whether an array of `count` tensors has one for each of `specs`. */
tsm_status tsm_check_count(const tsm_tensor *tensors, size_t count, const tsm_tensor_spec *specs,
                           uint32_t expected, const char *role);

/* Whether `inputs`, one for each of the signature's, fit entry point number `entry`. */
tsm_status tsm_check_inputs(const tsm_program *program, uint32_t entry, const tsm_tensor *inputs);

#endif
