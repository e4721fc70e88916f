#include "replay.h"

#include <string.h>

#include "float_mode.h"
#include "rough_clock.h"

static void *resolve(const tsm_submission *submission, tsm_ref ref) {
  intptr_t base = ref.slot == TSM_NO_SLOT ? 0 : (intptr_t)submission->slots[ref.slot];
  return (void *)(base + ref.offset);
}

static bool read_grid(const tsm_submission *submission, const int64_t *words, uint32_t *grid) {
  if (words[0] == TSM_INDIRECT) {
    memcpy(grid, resolve(submission, (tsm_ref){words[1], words[2]}), 3 * sizeof *grid);
  } else {
    if ((uint64_t)(words[0] | words[1] | words[2]) > UINT32_MAX) return false;
    for (int axis = 0; axis < 3; axis++) grid[axis] = (uint32_t)words[axis];
  }
  uint64_t plane = (uint64_t)grid[0] * grid[1];
  return grid[2] == 0 || (plane <= UINT32_MAX && plane * grid[2] <= UINT32_MAX);
}

static tsm_outcome run_next(tsm_caller *caller, tsm_submission *submission) {
  const tsm_command *command = submission->next;
  const tsm_ref *refs = (const tsm_ref *)(command->constants + command->constant_count);
  submission->next = (const tsm_command *)(refs + command->binding_count);
  submission->begun++;
  for (int64_t i = 0; i < command->binding_count; i++) {
    submission->bindings[i] = resolve(submission, refs[i]);
  }
  tsm_job job = {
      .kernel = (tsm_kernel *)(intptr_t)command->kernel,
      .scratch_bytes = (size_t)command->scratch_bytes,
      .dispatch = {.bindings = submission->bindings,
                   .constants = command->constants,
                   .parameters = submission->parameters,
                   .status = &submission->status},
  };
  if (!read_grid(submission, command->grid, job.dispatch.workgroup_count)) {
    return TSM_GRID_TOO_LARGE;
  }
  if (!tsm_pool_run(caller, &job)) return TSM_OUT_OF_MEMORY;
  return submission->status ? TSM_KERNEL_FAILED : TSM_DONE;
}

static tsm_outcome run_for(tsm_caller *caller, tsm_submission *submission, int64_t budget_ns) {
  bool has_budget = budget_ns != TSM_NO_BUDGET;
  int64_t deadline = has_budget ? tsm_rough_now_ns() + budget_ns : 0;
  int64_t start = submission->times ? tsm_now_ns() : 0;
  while (submission->next != submission->end) {
    tsm_outcome outcome = run_next(caller, submission);
    if (outcome != TSM_DONE) return outcome;
    if (submission->times) {
      *submission->times++ = start;
      *submission->times++ = start = tsm_now_ns();
    }
    if (has_budget && tsm_rough_now_ns() >= deadline) return TSM_PAUSED;
  }
  return TSM_DONE;
}

tsm_outcome tsm_replay(tsm_pool *pool, tsm_submission *submission, int64_t budget_ns) {
  tsm_caller caller = {.pool = pool};
  uint64_t callers_mode = tsm_set_float_mode(TSM_STANDARD_FLOATS);
  tsm_outcome outcome = run_for(&caller, submission, budget_ns);
  tsm_set_float_mode(callers_mode);
  tsm_pool_leave(&caller);
  return outcome;
}

typedef struct {
  size_t offset, length;
} piece;

/* Pieces start at multiples of a cache line, which keeps a fill's pattern in phase. */
static piece piece_of(const tsm_dispatch *dispatch, uint32_t x) {
  size_t total = (size_t)dispatch->constants[0], pieces = dispatch->workgroup_count[0];
  size_t step = total / pieces / TSM_CACHE_LINE * TSM_CACHE_LINE;
  return (piece){x * step, x + 1 == pieces ? total - x * step : step};
}

void tsm_fill(const tsm_dispatch *dispatch, uint32_t x, uint32_t y, uint32_t z, void *scratch) {
  (void)y, (void)z, (void)scratch;
  piece part = piece_of(dispatch, x);
  char *target = (char *)dispatch->bindings[0] + part.offset;
  uint32_t pattern = (uint32_t)dispatch->constants[1];
  size_t done = 0;
  for (; done + 4 <= part.length; done += 4) memcpy(target + done, &pattern, 4);
  memcpy(target + done, &pattern, part.length - done);
}

void tsm_copy(const tsm_dispatch *dispatch, uint32_t x, uint32_t y, uint32_t z, void *scratch) {
  (void)y, (void)z, (void)scratch;
  piece part = piece_of(dispatch, x);
  const char *source = dispatch->bindings[0];
  memmove((char *)dispatch->bindings[1] + part.offset, source + part.offset, part.length);
}
