#include "seats.h"

#define OCCUPIED INT64_MAX
#define KEPT_FOR_NS 1000000

tsm_seat *tsm_seat_take(tsm_seat *seats, uint32_t count) {
  for (tsm_seat *seat = seats; seat < seats + count; seat++) {
    if (*seat != OCCUPIED && atomic_exchange(seat, OCCUPIED) != OCCUPIED) return seat;
  }
  return NULL;
}

void tsm_seat_leave(tsm_seat *own) {
  atomic_store_explicit(own, tsm_now_ns() + KEPT_FOR_NS, memory_order_relaxed);
}

tsm_range tsm_seat_share(const tsm_seat *seats, uint32_t count, const tsm_seat *own) {
  int64_t now = 0; /* A caller who has always been alone need not read the clock. */
  uint32_t callers = 0, ahead = 0;
  for (const tsm_seat *seat = seats; seat < seats + count; seat++) {
    if (seat == own) ahead = callers;
    int64_t until = atomic_load_explicit(seat, memory_order_relaxed);
    if (!now && until && until != OCCUPIED) now = tsm_now_ns();
    callers += until > now;
  }
  return tsm_range_part((tsm_range){0, count}, ahead, callers);
}
