/* Loads a model that is linked into the program. An export's `NAME_load` is one call to this.
 *
 * `runtime/tables.py` makes the image, and says in which order the weights and executables go. */
#ifndef TSM_LINKED_H
#define TSM_LINKED_H

#include "kernel.h"
#include "tensmith.h"

/* Read-only bytes that start at a multiple of 64. */
typedef struct {
  const void *data;
  size_t size;
} tsm_weight;

typedef struct {
  tsm_kernel *kernel;
  size_t scratch_bytes;
} tsm_entry_point;

/* An executable as compiled for one target. */
typedef struct {
  const char *target;
  const char *const *features;         /* What the CPU must have, and then NULL. */
  const tsm_entry_point *entry_points; /* By ordinal. */
} tsm_variant;

typedef struct {
  const tsm_variant *variants; /* The best comes first. */
  size_t variant_count;
} tsm_linked_executable;

typedef struct tsm_linked_program {
  const void *image; /* It is copied, and needs no alignment. */
  const tsm_weight *weights;
  const tsm_linked_executable *executables;
  size_t weight_count; /* Or 0, if they are never to be copied. */
} tsm_linked_program;

/* Makes a model that runs on the CPU, which the caller closes. `options` may be NULL. The weights,
 * the executables and their arrays must outlive the model and its clones. Thread-safe. */
TSM_API tsm_status tsm_load(const tsm_linked_program *program, const tsm_options *options,
                            tsm_model **model);

#endif
