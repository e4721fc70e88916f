/* The worker pool, which spreads the workgroups of one dispatch at a time over its threads. */
#ifndef TSM_POOL_H
#define TSM_POOL_H

#include "platform.h"

typedef struct tsm_pool tsm_pool;

typedef struct {
  tsm_kernel *kernel;
  tsm_dispatch dispatch; /* Its grid has at most UINT32_MAX workgroups in all. */
  size_t scratch_bytes;
} tsm_job;

/* A pool of `threads` threads, the caller's included, or NULL. They start when first needed. */
TSM_EXPORT tsm_pool *tsm_pool_create(uint32_t threads);

/* Runs every workgroup of `job`. On return their writes are visible, and no thread uses `job`.
 * Any number of threads may call this at once: one gets the workers, and the others work alone.
 * Returns false if there was no memory for scratch. */
bool tsm_pool_run(tsm_pool *pool, const tsm_job *job);

/* Ends the workers, once their dispatch is done. From then on every caller works alone. */
TSM_EXPORT void tsm_pool_stop(tsm_pool *pool);

/* Stops and frees a pool that nobody uses any more. */
TSM_EXPORT void tsm_pool_destroy(tsm_pool *pool);

/* Forgets the parent's threads. Call it in a forked child, before the child starts threads. */
TSM_EXPORT void tsm_pool_after_fork(tsm_pool *pool);

#endif
