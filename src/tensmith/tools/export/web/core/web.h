/* A model whose weights arrive apart from its code. */
#ifndef TSM_WEB_H
#define TSM_WEB_H

#include <stdbool.h>

#include "linked.h"

typedef struct {
  size_t offset, size;
} tsm_weight_range;

typedef struct {
  const void *image;
  const tsm_linked_executable *executables;
  const tsm_weight_range *ranges;
  size_t weight_count;
  size_t weight_bytes;
  uint64_t checksum[2]; /* Fletcher's, over words of 64 bits. */
} tsm_web_program;

/* The exporter defines these. The load fills in the second. */
extern const tsm_web_program tsm_program;
extern tsm_weight tsm_weights[];

TSM_API size_t tsm_web_weight_bytes(void);

/* Whether these are the weights that were exported with this code. */
TSM_API bool tsm_web_owns_weights(const uint64_t *weights);

/* As `tsm_load`, but only once in each instance. `threads - 1` workers must be waiting. */
TSM_API tsm_status tsm_web_load(const char *weights, int32_t threads, tsm_model **model);

#endif
