/* The arenas that a model keeps between calls. Thread-safe.
 *
 * Fresh memory costs page faults, so it is worth keeping if its size will be needed again. A small
 * arena always stays. A large one goes back after its call, unless a recent call needed as much.
 * Then it stays for a few times the number of calls that lay between the two. There are never more
 * small ones, or large ones, than were in use at once. */
#ifndef TSM_ARENAS_H
#define TSM_ARENAS_H

#include "buffer.h"
#include "platform.h"

#define TSM_ALWAYS_KEPT_BYTES (16 << 20)

/* The last call that needed a large arena of some size, and for how many more it is kept. */
typedef struct {
  int64_t call, patience;
} tsm_demand;

/* It starts with the first three fields, and zeros. */
typedef struct {
  tsm_device *device;
  tsm_mutex *lock;
  bool are_sparse; /* They are sized for a state's capacity, and much of them lies idle. */
  tsm_buffer *idle_small, *idle_large;
  int64_t call;
  /* A bit for each of the demands that is remembered. While there are none, no call is counted. */
  _Atomic uint64_t demanded;
  tsm_demand demands[64]; /* By the number of bits in the size. */
} tsm_arenas;

/* An arena of at least `size` bytes, which the caller owns. */
tsm_status tsm_arenas_acquire(tsm_arenas *arenas, tsm_value size, tsm_buffer **arena);

/* Offers an arena to later calls. It takes a reference of its own. */
void tsm_arenas_give_back(tsm_arenas *arenas, tsm_buffer *arena);

/* Frees the large arenas whose time is up. */
void tsm_arenas_end_call(tsm_arenas *arenas);

/* Frees all. No call may be under way. */
void tsm_arenas_clear(tsm_arenas *arenas);

#endif
