/* How one thread waits for news from others: it spins at first, and then sleeps. */
#ifndef TSM_WAITER_H
#define TSM_WAITER_H

#include "platform.h"

typedef struct {
  atomic_bool asleep;
  atomic_bool displaced; /* Another thread needs the core, so this one sleeps without spinning. */
  tsm_bell bell;
} tsm_waiter;

/* Returns once `ready(subject)`, whose loads must be sequentially consistent. */
void tsm_wait_until(tsm_waiter *self, bool (*ready)(const void *), const void *subject);

/* Call it after storing the news, and after a fence unless that store was sequentially consistent.
 * While the thread spins, this only reads. */
static inline void tsm_wake(tsm_waiter *other) {
  if (other->asleep && atomic_exchange(&other->asleep, false)) tsm_bell_ring(&other->bell);
}

#endif
