/* Calls models that `tensmith export --to c` has made into libraries.
 *
 * A model comes from the `NAME_load` of its own header. Any number of threads may use it at once.
 * Calls that use its state, other than for random numbers, take turns.
 *
 * No function aborts. One that fails returns a status and leaves a message for `tsm_last_error`. */
#ifndef TENSMITH_H
#define TENSMITH_H

#include <stddef.h>
#include <stdint.h>

/* A shared library's build defines this, to export the functions. */
#ifndef TSM_API
#define TSM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

typedef enum {
  TSM_OK,
  TSM_LOAD_ERROR,  /* The model cannot run on this machine, or a saved state does not fit it. */
  TSM_INPUT_ERROR, /* The arguments do not fit the model. */
  TSM_RUN_ERROR,   /* The work failed, or memory ran out. */
} tsm_status;

/* Why this thread's last failed call failed, in UTF-8. It is valid until the thread's next call. */
TSM_API const char *tsm_last_error(void);

/* Tensors */

/* An element that is narrower than a byte takes a whole one. A bool is 0 or 1. */
typedef enum {
  TSM_BOOL = 1,
  TSM_INT8,
  TSM_INT16,
  TSM_INT32,
  TSM_INT64,
  TSM_UINT8,
  TSM_UINT16,
  TSM_UINT32,
  TSM_UINT64,
  TSM_FLOAT16,
  TSM_BFLOAT16,
  TSM_FLOAT32,
  TSM_FLOAT64,
  TSM_COMPLEX64,
  TSM_COMPLEX128,
  TSM_INT2,
  TSM_INT4,
  TSM_UINT2,
  TSM_UINT4,
  TSM_FLOAT4_E2M1FN,
  TSM_FLOAT6_E2M3FN,
  TSM_FLOAT6_E3M2FN,
  TSM_FLOAT8_E3M4,
  TSM_FLOAT8_E4M3,
  TSM_FLOAT8_E4M3B11FNUZ,
  TSM_FLOAT8_E4M3FN,
  TSM_FLOAT8_E4M3FNUZ,
  TSM_FLOAT8_E5M2,
  TSM_FLOAT8_E5M2FNUZ,
  TSM_FLOAT8_E8M0FNU,
} tsm_dtype;

/* Such as "float32", or "unknown". */
TSM_API const char *tsm_dtype_name(tsm_dtype dtype);

/* The bytes of one element, or 0 for an unknown type. */
TSM_API size_t tsm_dtype_size(tsm_dtype dtype);

/* `data` holds the elements in row-major order, with no gaps, and aligned as C aligns them. */
typedef struct {
  tsm_dtype dtype;
  int32_t rank;
  const int64_t *shape;
  void *data;
} tsm_tensor;

/* Models */

typedef struct tsm_model tsm_model;

/* Start from `{0}`: a zero asks for the default. */
typedef struct {
  /* How many threads work on a call, the caller's included. By default, one for each CPU that the
   * process may run on. */
  int32_t threads;
  /* On Linux, large weights are copied to huge pages, where kernels read them faster. Anything but
   * zero leaves them in the program's file: loading is then instant, and processes share them. */
  int32_t mmap;
} tsm_options;

/* Calls the entry point named `function`. NULL names the only one, or else "main".
 *
 * The inputs are only read, and only during the call. An output whose `data` is NULL is filled in
 * with new memory, which is the caller's to `tsm_release`, and outlives the model. Any other output
 * is the caller's memory, and must have the type and the shape of the result.
 *
 * After a failure, nothing needs releasing, and the caller's memory for outputs is undefined. The
 * state is as it was, unless a large tensor was being overwritten: then calls fail until
 * `tsm_reset` or `tsm_restore_state`. */
TSM_API tsm_status tsm_call(tsm_model *model, const char *function, const tsm_tensor *inputs,
                            size_t input_count, tsm_tensor *outputs, size_t output_count);

/* Frees those of `outputs` that this library allocated, and zeroes them, ready for another call.
 * It leaves alone those that are the caller's memory. */
TSM_API void tsm_release(tsm_tensor *outputs, size_t count);

/* Frees a model that no other thread is using, or does nothing for NULL. Its clones stay open. */
TSM_API void tsm_close(tsm_model *model);

/* What a model says of itself. All of it belongs to the model, and is valid until `tsm_close`. */

/* In the shape of a `tsm_tensor_spec`: a size that may differ from call to call. */
#define TSM_DYNAMIC (-1)

typedef struct {
  const char *name;
  tsm_dtype dtype;
  int32_t rank;
  const int64_t *shape;
  const char *const *axis_names; /* Each may be NULL. Axes of equal name have equal sizes. */
} tsm_tensor_spec;

typedef struct {
  const char *name;
  const tsm_tensor_spec *inputs;
  const tsm_tensor_spec *outputs;
  uint32_t input_count;
  uint32_t output_count;
} tsm_signature;

/* An entry of the source model's own metadata. */
typedef struct {
  const char *key;
  const char *value;
} tsm_metadata_entry;

/* The signatures of all entry points, and in `count` how many there are. */
TSM_API const tsm_signature *tsm_signatures(const tsm_model *model, size_t *count);

/* The signature of the entry point that `tsm_call` would call, or NULL and a message. */
TSM_API const tsm_signature *tsm_find_signature(const tsm_model *model, const char *function);

TSM_API const tsm_metadata_entry *tsm_metadata(const tsm_model *model, size_t *count);

/* The tensors that the model keeps between calls. An axis along which one grows is dynamic. */
TSM_API const tsm_tensor_spec *tsm_state_specs(const tsm_model *model, size_t *count);

/* State. Each of these waits for its turn among the calls. */

/* Puts the state back to what it was at load. A state that grows is empty again. */
TSM_API tsm_status tsm_reset(tsm_model *model);

/* Makes a model with the same code, weights and threads, and its own copy of the state.
 * The caller closes it. */
TSM_API tsm_status tsm_clone(tsm_model *model, tsm_model **clone);

/* How far the state has grown, such as the tokens in a cache's longest row. It is 0 if none grows.
 */
TSM_API tsm_status tsm_length(tsm_model *model, int64_t *length);

/* Forgets all but the first `length` positions of the state that grows, in each row. */
TSM_API tsm_status tsm_truncate(tsm_model *model, int64_t length);

/* Copies the state, in the order of `tsm_state_specs`, to tensors like a call's outputs. */
TSM_API tsm_status tsm_save_state(tsm_model *model, tsm_tensor *tensors, size_t count);

/* Copies into the state what `tsm_save_state` gave. It changes nothing unless all of it fits. */
TSM_API tsm_status tsm_restore_state(tsm_model *model, const tsm_tensor *tensors, size_t count);

/* Rows. A model that was compiled with `--rows` holds that many states, and the last input of a
 * call, "rows", names those that it works on. To these functions, any other model has one row. */

TSM_API size_t tsm_row_count(const tsm_model *model);

/* Fills in the length of each row. `count` must be their number. */
TSM_API tsm_status tsm_row_lengths(tsm_model *model, int64_t *lengths, size_t count);

/* These leave the other rows as they are. On a CPU, they give back the memory that they free. */
TSM_API tsm_status tsm_truncate_row(tsm_model *model, int64_t row, int64_t length);
TSM_API tsm_status tsm_reset_row(tsm_model *model, int64_t row);

#ifdef __cplusplus
}
#endif

#endif
