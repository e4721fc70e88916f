/* The dylib driver's version of the kernels that hal_kernels.py describes. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <time.h>

#include "kernel.h"

#define KERNEL(name) \
  TSM_EXPORT void name(const tsm_dispatch *d, uint32_t x, uint32_t y, uint32_t z, void *scratch)

KERNEL(add) {
  const int32_t *a = d->bindings[0], *b = d->bindings[1];
  if (x < d->constants[0]) ((int32_t *)d->bindings[2])[x] = a[x] + b[x];
}

KERNEL(number) {
  uint32_t id = (z * d->workgroup_count[1] + y) * d->workgroup_count[0] + x;
  ((int32_t *)d->bindings[0])[id] += id + 1;
}

KERNEL(mirror) {
  const int32_t *source = d->bindings[0];
  ((int32_t *)d->bindings[1])[x] = source[d->workgroup_count[0] - 1 - x] + 1;
}

KERNEL(constants) { ((int64_t *)d->bindings[0])[x] = d->constants[x]; }

KERNEL(parameters) { ((int64_t *)d->bindings[0])[x] = d->parameters[x]; }

KERNEL(fail) {
  if (x + 1 == d->workgroup_count[0]) *d->status = (int32_t)d->constants[0];
}

static void sleep_ms(long milliseconds) {
  nanosleep(&(struct timespec){0, milliseconds * 1000000}, NULL);
}

/* Gives up after 20 seconds, so that a broken pool fails a test and does not hang it. */
static void await_count(const tsm_dispatch *d, _Atomic int64_t *count, int64_t goal) {
  for (int waited = 0; *count < goal && waited < 20000; waited++) sleep_ms(1);
  if (*count < goal) *d->status = -1;
}

KERNEL(meet) {
  _Atomic int64_t *arrived = d->bindings[0];
  int64_t *row = (int64_t *)d->bindings[1] + 3 * x;
  row[0] = (int64_t)pthread_self();
  row[1] = (int64_t)scratch;
  row[2] = (*arrived)++;
  if (row[2] < d->constants[0]) await_count(d, arrived, d->constants[0]);
}

KERNEL(straggle) {
  _Atomic int64_t *finished = d->bindings[0];
  if (x == d->constants[0]) await_count(d, finished, d->workgroup_count[0] - 1);
  ++*finished;
}

KERNEL(nap) {
  ++*(_Atomic int64_t *)d->bindings[0];
  sleep_ms(d->constants[0]);
}

KERNEL(scribble) {
  volatile uint32_t *words = scratch;
  for (int64_t i = 0; i < d->constants[0] / 4; i++) words[i] = x;
  for (int64_t i = 0; i < d->constants[0] / 4; i++) {
    if (words[i] != x) *d->status = -1;
  }
}
