/* A compiled model as plain tables, which never change.
 *
 * runtime/tables.py writes these structures, field by field, into an *image*: a block of bytes in
 * which each pointer is an offset from the start. */
#ifndef TSM_PROGRAM_H
#define TSM_PROGRAM_H

#include "value.h"

#define TSM_MOST_AXES 64
#define TSM_MOST_ROWS 4096

/* In place of the number of something. */
#define TSM_NONE (-1)

typedef struct {
  const char *name;
  const int32_t *code;
  const uint32_t *blocks; /* Where each starts in the code. */
  const tsm_value *constants;
  uint32_t parameter_count, register_count;
  uint32_t most_operands; /* Of any one instruction. */
} tsm_function;

/* Two axes of the inputs that must be equal. The first is the earliest of their name. */
typedef struct {
  uint32_t first_input, first_axis, input, axis;
} tsm_agreement;

typedef struct {
  uint32_t input, axis;
  int32_t size;
} tsm_axis_size;

/* The axes that an output lacks if the inputs have all of some sizes. */
typedef struct {
  const tsm_axis_size *sizes;
  const bool *lacks; /* By axis. */
  uint32_t size_count;
} tsm_squeeze;

/* What the host program needs to know of an input or an output. */
typedef struct {
  const tsm_squeeze *squeezes; /* The first that fits applies. */
  uint32_t squeeze_count;
  bool is_scalar; /* It travels in a register. */
} tsm_port;

/* An entry point. */
typedef struct {
  const tsm_port *inputs, *outputs;
  const tsm_agreement *agreements;
  const bool *only_appends; /* By state tensor: it writes nothing before the tensor's length. */
  const bool *replaces; /* By length group: it starts the rows anew, and does not add to them. */
  uint32_t agreement_count;
  int32_t rows_input; /* The one that names the call's rows, or TSM_NONE. */
  uint32_t function;
  uint32_t argument_count, result_count; /* Of that function. */
  bool uses_state;
} tsm_entry;

typedef enum {
  TSM_IN_REGISTER,
  TSM_DRAFTED,  /* It is small, so it lies on the host and each call works on a copy. */
  TSM_IN_PLACE, /* It lies on the device. */
} tsm_keeping;

typedef struct {
  const int64_t *shape; /* At its full capacity. */
  tsm_keeping keeping;
  uint32_t global;
  int32_t axis, length_global; /* Along which it grows, and how far it has. Or TSM_NONE. */
  int32_t group;               /* Of lengths, if it has one for each row. Or TSM_NONE. */
  bool has_rows;               /* Along its first axis. */
  bool is_measured;            /* Its length is one of those that callers see and truncate. */
} tsm_state_tensor;

/* The lengths of tensors with rows that grow alike. */
typedef struct {
  uint32_t tensor, global; /* Of each row's length. It is drafted, and comes before the others. */
  uint32_t longest_global; /* Their `length_global`, which only means something during a call. */
} tsm_length_group;

typedef struct {
  const tsm_function *functions;
  const uint32_t *initializers;
  const tsm_signature *signatures;
  const tsm_entry *entries; /* One for each signature. */
  const tsm_tensor_spec *state_specs;
  const tsm_state_tensor *state; /* One for each of those. */
  const tsm_length_group *groups;
  const tsm_metadata_entry *metadata;
  const char *const *failures; /* What to say when a kernel reports failure 1, 2, ... */
  uint32_t initializer_count, entry_count, state_count, metadata_count, failure_count;
  uint32_t global_count, group_count;
  uint32_t row_count;    /* 1 for a state without rows. */
  int32_t random_global; /* The counter of random numbers, if it is all the state. Or TSM_NONE. */
  bool grows;            /* Some state tensor does. */
} tsm_program;

/* Copies an image, and turns its offsets into pointers. The caller frees it with `tsm_free`. */
tsm_status tsm_program_unpack(const void *image, tsm_program **program);

#endif
