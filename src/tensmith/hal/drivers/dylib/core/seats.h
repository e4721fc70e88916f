/* Divides a pool's threads among its callers. There is a seat for each thread, and the callers that
 * have one get equal shares, in the order of their seats. Any thread may call these functions. */
#ifndef TSM_SEATS_H
#define TSM_SEATS_H

#include "platform.h"

/* The time until which the seat counts as taken. All seats start at 0. */
typedef _Atomic int64_t tsm_seat;

typedef struct {
  uint32_t begin, end;
} tsm_range;

/* The first of `count` seats that nobody is in, or NULL. */
tsm_seat *tsm_seat_take(tsm_seat *seats, uint32_t count);

/* Anyone may take the seat at once, but its share is kept for a moment: a caller in a loop will be
 * back, and its core is busy with Python in the meantime. */
void tsm_seat_leave(tsm_seat *own);

/* The threads that are due to the caller in `own`, as of now. There is at least one. */
tsm_range tsm_seat_share(const tsm_seat *seats, uint32_t count, const tsm_seat *own);

/* Part `index` of `whole`, cut into `parts` that are as equal as they can be. */
static inline tsm_range tsm_range_part(tsm_range whole, uint32_t index, uint32_t parts) {
  uint64_t length = whole.end - whole.begin;
  return (tsm_range){whole.begin + (uint32_t)(length * index / parts),
                     whole.begin + (uint32_t)(length * (index + 1) / parts)};
}

#endif
