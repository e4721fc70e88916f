/* Many callers share one pool, while it sleeps, wakes and is stopped under them. The kernels use
 * plain memory accesses, so any ordering that the pool fails to provide is a data race. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "replay.h"

enum { POOLS = 16, CALLERS = 4, SUBMISSIONS = 60, STEPS = 24, MAX_WORDS = 2000, FAILURE = 7 };

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static void sleep_us(long microseconds) {
  nanosleep(&(struct timespec){0, microseconds * 1000}, NULL);
}

/* target[i] = source[last - i] + 1, so each step reads what other threads wrote in the last.
 * Constants: the bytes of scratch to fill, a workgroup that dawdles, and a status to store. */
static void mirror(const tsm_dispatch *d, uint32_t x, uint32_t y, uint32_t z, void *scratch) {
  const uint32_t *grid = d->workgroup_count, *source = d->bindings[0];
  uint32_t i = (z * grid[1] + y) * grid[0] + x, last = grid[0] * grid[1] * grid[2] - 1;
  CHECK((uintptr_t)scratch % 64 == 0);
  memset(scratch, (int)i, (size_t)d->constants[0]);
  if (i == d->constants[1]) sleep_us(d->parameters[0]);
  if (d->constants[2]) *d->status = (int32_t)d->constants[2];
  ((uint32_t *)d->bindings[1])[i] = source[last - i] + 1;
}

typedef struct {
  tsm_thread thread;
  tsm_pool *pool;
  unsigned seed;
  int64_t words[MAX_WORDS];
  size_t length;
} caller;

static int64_t below(caller *self, int64_t limit) { return rand_r(&self->seed) / 7 % limit; }

#define RECORD(self, ...)                                        \
  do {                                                           \
    int64_t words[] = {__VA_ARGS__};                             \
    memcpy((self)->words + (self)->length, words, sizeof words); \
    (self)->length += sizeof words / sizeof *words;              \
  } while (0)

/* Fills slot 0 with ones, mirrors it back and forth with slot 1, and copies it to slot 2. */
static void record(caller *self, const uint32_t *grid, bool fails) {
  int64_t count = grid[0] * grid[1] * grid[2], bytes = 4 * count;
  self->length = 0;
  RECORD(self, (intptr_t)tsm_fill, 0, 1 + below(self, 4), 1, 1, 2, 1, bytes, 1, 0, 0);
  for (int step = 0; step < STEPS; step++) {
    int64_t scratch = below(self, 3000);
    RECORD(self, (intptr_t)mirror, scratch);
    if (below(self, 2)) {
      RECORD(self, grid[0], grid[1], grid[2]);
    } else {
      RECORD(self, TSM_INDIRECT, TSM_NO_SLOT, (intptr_t)grid);
    }
    int64_t dawdler = below(self, 3) ? -1 : below(self, count + 1);
    RECORD(self, 3, 2, scratch, dawdler, fails ? FAILURE : 0, step % 2, 0, 1 - step % 2, 0);
  }
  RECORD(self, (intptr_t)tsm_copy, 0, 1 + below(self, 4), 1, 1, 1, 2, bytes, 0, 0, 2, 0);
}

static void submit(caller *self) {
  uint32_t grid[] = {(uint32_t)below(self, 20), 1 + below(self, 4), 1 + below(self, 3)};
  uint32_t count = grid[0] * grid[1] * grid[2];
  bool fails = count && !below(self, 10), cancels = !below(self, 10);
  record(self, grid, fails);

  void *slots[] = {malloc(4 * count), malloc(4 * count), malloc(4 * count)}, *bindings[2];
  int64_t dawdle_us = below(self, 8) ? 10 : 1500; /* The longer one sends the others to sleep. */
  int64_t times[2 * (STEPS + 2)];
  tsm_submission submission = {
      .next = (const tsm_command *)self->words,
      .end = (const tsm_command *)(self->words + self->length),
      .slots = slots,
      .parameters = &dawdle_us,
      .bindings = bindings,
      .times = below(self, 2) ? times : NULL,
  };
  tsm_outcome outcome;
  do {
    outcome = tsm_replay(self->pool, &submission, below(self, 2) * 200000);
  } while (outcome == TSM_PAUSED && !cancels);

  if (outcome != TSM_PAUSED) {
    CHECK(outcome == (fails ? TSM_KERNEL_FAILED : TSM_DONE));
    CHECK(submission.status == (fails ? FAILURE : 0));
    for (uint32_t i = 0; i < count && !fails; i++) CHECK(((uint32_t *)slots[2])[i] == 1 + STEPS);
  }
  for (int i = 0; i < 3; i++) free(slots[i]);
}

static void caller_main(void *self) {
  for (int i = 0; i < SUBMISSIONS; i++) {
    submit(self);
    if (!below(self, 10)) sleep_us(2000);
  }
}

int main(void) {
  static caller callers[CALLERS];
  for (int round = 0; round < POOLS; round++) {
    tsm_pool *pool = tsm_pool_create(1 + round % 7);
    int count = 1 + round % CALLERS;
    for (int i = 0; i < count; i++) {
      callers[i] = (caller){.thread = {.run = caller_main, .argument = &callers[i]},
                            .pool = pool,
                            .seed = round * CALLERS + i};
      CHECK(tsm_thread_start(&callers[i].thread));
    }
    if (round % 5 == 3) {
      sleep_us(50000);
      tsm_pool_stop(pool);
    }
    for (int i = 0; i < count; i++) tsm_thread_join(&callers[i].thread);
    tsm_pool_destroy(pool);
  }
  return 0;
}
