#include "arenas.h"

#define REMEMBERED_CALLS 256
#define LEAST_PATIENCE 8
#define GAPS_OF_PATIENCE 4

static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

static void push(tsm_buffer **list, tsm_buffer *arena) {
  arena->next_idle = *list;
  *list = arena;
}

static tsm_buffer *pop(tsm_buffer **list) {
  tsm_buffer *arena = *list;
  if (arena) *list = arena->next_idle;
  return arena;
}

static void free_all(tsm_buffer **list) {
  while (*list) tsm_object_release(pop(list));
}

/* Returns the last call to keep it for. The arenas of one call are no repetition. */
static int64_t note_demand(tsm_arenas *arenas, int64_t size) {
  int own = 64 - __builtin_clzll((uint64_t)size);
  int64_t now = arenas->call, patience = 0, latest = -1;
  for (int bits = own; bits < 64; bits++) {
    if (!(arenas->demanded >> bits & 1)) continue;
    tsm_demand demand = arenas->demands[bits];
    if (bits == own) patience = greater(demand.call + demand.patience - now, 0);
    if (demand.call < now) latest = greater(latest, demand.call);
  }
  if (latest >= 0) {
    patience = greater(patience, greater(LEAST_PATIENCE, GAPS_OF_PATIENCE * (now - latest)));
  }
  arenas->demands[own] = (tsm_demand){now, patience};
  arenas->demanded |= UINT64_C(1) << own;
  return now + patience;
}

static bool is_closer(const tsm_buffer *arena, const tsm_buffer *other, int64_t size) {
  if ((arena->size >= size) != (other->size >= size)) return arena->size >= size;
  if (arena->size == other->size) return arena->kept_until > other->kept_until;
  return (arena->size < other->size) == (arena->size >= size);
}

/* The smallest that is large enough, or else the largest. */
static tsm_buffer *take_closest(tsm_buffer **list, int64_t size) {
  tsm_buffer **closest = list;
  for (tsm_buffer **link = list; *link; link = &(*link)->next_idle) {
    if (is_closer(*link, *closest, size)) closest = link;
  }
  return pop(closest);
}

tsm_status tsm_arenas_acquire(tsm_arenas *arenas, tsm_value wanted, tsm_buffer **arena) {
  tsm_status status = tsm_check_size(arenas->device, wanted, "the arena");
  if (status) return status;
  int64_t size = wanted.bits;
  bool is_small = size <= TSM_ALWAYS_KEPT_BYTES;
  tsm_lock(arenas->lock);
  *arena = is_small ? pop(&arenas->idle_small) : take_closest(&arenas->idle_large, size);
  tsm_unlock(arenas->lock);
  if (!*arena || (*arena)->size < size) {
    tsm_object_release(*arena); /* before its successor is allocated */
    /* A large one is worth its huge pages all the same, and does not stay. */
    tsm_placement placement = arenas->are_sparse && is_small ? TSM_RESERVED : TSM_ON_DEVICE;
    status = arenas->device->allocate(arenas->device, placement, size, arena);
  }
  if (status || is_small) return status;
  tsm_lock(arenas->lock);
  int64_t last_call = note_demand(arenas, size);
  (*arena)->acquired_in = arenas->call;
  /* A much smaller call is no reason to keep it. */
  if (size > (*arena)->size / 2) (*arena)->kept_until = greater((*arena)->kept_until, last_call);
  tsm_unlock(arenas->lock);
  return TSM_OK;
}

void tsm_arenas_give_back(tsm_arenas *arenas, tsm_buffer *arena) {
  tsm_object_retain(arena);
  tsm_lock(arenas->lock);
  if (arena->size <= TSM_ALWAYS_KEPT_BYTES) {
    push(&arenas->idle_small, arena);
  } else {
    /* The calls that other threads ended meanwhile do not count against it. */
    arena->kept_until += arenas->call - arena->acquired_in;
    arenas->demanded |= 1; /* No size has so few bits, but calls are counted while it is idle. */
    push(&arenas->idle_large, arena);
  }
  tsm_unlock(arenas->lock);
}

void tsm_arenas_end_call(tsm_arenas *arenas) {
  if (!arenas->demanded) return;
  tsm_buffer *expired = NULL;
  tsm_lock(arenas->lock);
  int64_t now = ++arenas->call;
  for (tsm_buffer **link = &arenas->idle_large; *link;) {
    if ((*link)->kept_until < now) {
      push(&expired, pop(link));
    } else {
      link = &(*link)->next_idle;
    }
  }
  uint64_t remembered = arenas->idle_large != NULL;
  for (int bits = 1; bits < 64; bits++) {
    tsm_demand demand = arenas->demands[bits];
    bool is_recent = now <= demand.call + greater(demand.patience, REMEMBERED_CALLS);
    if (is_recent) remembered |= arenas->demanded & UINT64_C(1) << bits;
  }
  arenas->demanded = remembered;
  tsm_unlock(arenas->lock);
  free_all(&expired);
}

void tsm_arenas_clear(tsm_arenas *arenas) {
  free_all(&arenas->idle_small);
  free_all(&arenas->idle_large);
}
