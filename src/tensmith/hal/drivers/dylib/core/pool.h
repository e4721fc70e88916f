/* The worker pool, which spreads the workgroups of each caller's dispatch over a share of its
 * threads. */
#ifndef TSM_POOL_H
#define TSM_POOL_H

#include "seats.h"

typedef struct tsm_pool tsm_pool;

typedef struct {
  tsm_kernel *kernel;
  tsm_dispatch dispatch; /* Its grid has at most UINT32_MAX workgroups in all. */
  size_t scratch_bytes;
} tsm_job;

/* One thread's run of dispatches. It starts as `{.pool = pool}`, and ends with `tsm_pool_leave`. */
typedef struct {
  tsm_pool *pool;
  tsm_seat *seat; /* NULL until it has work to spread, and while all are taken. */
  tsm_range crew; /* The lanes that it holds. */
} tsm_caller;

#define TSM_MOST_THREADS 1024

/* A pool of `threads` threads, callers included, or NULL. Each worker starts when first needed, and
 * does so again in a forked child. */
TSM_EXPORT tsm_pool *tsm_pool_create(uint32_t threads);

/* Runs every workgroup of `job`. On return their writes are visible, and no thread uses `job`.
 * Any number of callers may do this at once: they share the workers, and one worker stands down for
 * each caller after the first. Returns false if there was no memory for scratch. */
bool tsm_pool_run(tsm_caller *caller, const tsm_job *job);

/* Gives back the workers that the caller kept from one dispatch to the next. */
void tsm_pool_leave(tsm_caller *caller);

/* Ends the workers, once their dispatches are done. From then on every caller works alone. */
TSM_EXPORT void tsm_pool_stop(tsm_pool *pool);

/* Stops and frees a pool that nobody uses any more. */
TSM_EXPORT void tsm_pool_destroy(tsm_pool *pool);

#endif
