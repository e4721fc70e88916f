/* Writes the calling thread's `tsm_last_error`. It allocates nothing, and cuts a long one short. */
#ifndef TSM_FAILURE_H
#define TSM_FAILURE_H

#include "tensmith.h"

/* Starts a message, and returns `status`. The format knows only `%s`. */
__attribute__((format(printf, 2, 3))) tsm_status tsm_fail(tsm_status status, const char *format,
                                                          ...);

/* Adds to the message. */
__attribute__((format(printf, 1, 2))) void tsm_explain(const char *format, ...);

/* Adds such as `float32[batch, 3]`. `axis_names` may be NULL. */
void tsm_explain_type(tsm_dtype dtype, int32_t rank, const int64_t *shape,
                      const char *const *axis_names);

/* Adds such as `expected float32[batch, 3], got int8[3]`. */
void tsm_explain_mismatch(const tsm_tensor_spec *expected, const tsm_tensor *got);

tsm_status tsm_out_of_memory(void);

/* For what no host program that the compiler made would do. */
tsm_status tsm_damaged(const char *cause);

#endif
