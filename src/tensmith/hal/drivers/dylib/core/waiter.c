#include "waiter.h"

/* Waking takes some 50 us, so the spin has to outlast the gaps within a model, and between calls in
 * a loop. */
#define SLEEP_AFTER_NS 1000000

/* A spinning thread offers its core to others after this long, and again whenever its wait has
 * doubled. It sees no news during that system call, which a sandbox makes slow. */
#define YIELD_AFTER_NS 50000

#define SPINS_PER_CLOCK_READ 64

/* Returns false if it is time to sleep. */
static bool spin_until(tsm_waiter *self, bool (*ready)(const void *), const void *subject) {
  int64_t start = 0, next_yield = YIELD_AFTER_NS;
  for (uint32_t spins = 1; !ready(subject); spins++) {
    tsm_pause();
    if (spins % SPINS_PER_CLOCK_READ) continue;
    int64_t now = tsm_now_ns();
    if (!start) start = now;
    int64_t waited = now - start;
    if (waited > SLEEP_AFTER_NS || self->displaced) return false;
    if (waited > next_yield) {
      tsm_thread_yield();
      next_yield = 2 * waited;
    }
  }
  return true;
}

void tsm_wait_until(tsm_waiter *self, bool (*ready)(const void *), const void *subject) {
  while (!spin_until(self, ready, subject)) {
    /* Either this sees the news, or the thread that brings it sees `asleep`. */
    self->asleep = true;
    if (!ready(subject)) tsm_bell_wait(&self->bell);
    self->asleep = false;
  }
}
