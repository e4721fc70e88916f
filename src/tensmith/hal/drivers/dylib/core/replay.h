/* Replays a recorded command buffer. command_buffer.py writes these structures as 64-bit words. */
#ifndef TSM_REPLAY_H
#define TSM_REPLAY_H

#include "pool.h"

/* A place in memory: an offset into a slot of the binding table, or else an address. */
typedef struct {
  int64_t slot;
  int64_t offset;
} tsm_ref;

#define TSM_NO_SLOT (-1)

/* Every command is a dispatch: transfers use built-in kernels. Each ends before the next starts,
 * so barriers need no command. */
typedef struct {
  int64_t kernel;
  int64_t scratch_bytes;
  int64_t grid[3]; /* Or TSM_INDIRECT, and then a tsm_ref to three uint32_t. */
  int64_t constant_count;
  int64_t binding_count;
  int64_t constants[]; /* After these comes a tsm_ref for each binding. */
} tsm_command;

#define TSM_INDIRECT (-1)

/* One run of a command buffer. */
typedef struct {
  const tsm_command *next, *end;
  void *const *slots;
  const int64_t *parameters;
  void **bindings; /* Room for the bindings of any one command. */
  int64_t *times;  /* If not NULL, gets the start and the end of each command. */
  int64_t begun;   /* How many commands have started. */
  _Atomic int32_t status;
} tsm_submission;

typedef enum {
  TSM_DONE,
  TSM_PAUSED,
  TSM_KERNEL_FAILED,
  TSM_OUT_OF_MEMORY,
  TSM_GRID_TOO_LARGE,
} tsm_outcome;

/* A budget that never runs out, which spares reading the clock. */
#define TSM_NO_BUDGET (-1)

/* Runs commands until all are done, one fails, or `budget_ns` have passed. After TSM_PAUSED, call
 * it again to go on, or drop the submission to cancel it. */
tsm_outcome tsm_replay(tsm_pool *pool, tsm_submission *submission, int64_t budget_ns);

/* A CPU device as C sees it: its threads, and its running totals. native.py declares it too. */
typedef struct {
  tsm_pool *pool;
  _Atomic int64_t submissions, dispatches_run;
  _Atomic int64_t command_buffers_recorded, buffers_allocated, bytes_allocated;
} tsm_queue;

/* The transfer kernels. Their grid's x splits the range; the first constant is its length. */
TSM_EXPORT tsm_kernel tsm_fill; /* Binds the target. The second constant is a 4-byte pattern. */
TSM_EXPORT tsm_kernel tsm_copy; /* Binds the source and the target. */

#endif
