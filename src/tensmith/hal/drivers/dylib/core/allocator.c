#include "allocator.h"

#include <stdlib.h>

#include "platform.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define LEAST_SPARSE_BYTES ((size_t)16 << 10)

/* What lies just before each block. */
typedef struct {
  _Alignas(16) void *start;
  size_t mapped_bytes; /* 0 if it is from the heap. */
} origin;

static size_t padding(uintptr_t number, size_t multiple) { return -number & (multiple - 1); }

static char *aligned(char *address, size_t alignment) {
  return address + padding((uintptr_t)address, alignment);
}

static void *mark(char *block, void *start, size_t mapped_bytes) {
  ((origin *)(void *)block)[-1] = (origin){start, mapped_bytes};
  return block;
}

static void *from_heap(size_t size, size_t alignment) {
  size_t slack = alignment > sizeof(origin) ? alignment : 0;
  char *start = malloc(sizeof(origin) + slack + size);
  if (!start) return NULL;
  if (size >= 2 * HUGE_PAGE) tsm_advise_pages(aligned(start, HUGE_PAGE), size - HUGE_PAGE, true);
  return mark(aligned(start + sizeof(origin), alignment), start, 0);
}

/* Fewer page faults, and far fewer TLB misses in kernels that stride through an arena. */
static void *on_huge_pages(size_t size) {
  size_t used = TSM_CACHE_LINE + size;
  used += padding(used, HUGE_PAGE);
  char *start = tsm_map_pages(used + HUGE_PAGE);
  if (!start) return NULL;
  char *first = aligned(start, HUGE_PAGE);
  tsm_advise_pages(first, used, true);
  return mark(first + TSM_CACHE_LINE, start, used + HUGE_PAGE);
}

/* One byte that is written would take a whole huge page. */
static void *on_small_pages(size_t size) {
  size_t mapped_bytes = sizeof(origin) + TSM_CACHE_LINE + size;
  char *start = tsm_map_pages(mapped_bytes);
  if (!start) return NULL;
  tsm_advise_pages(start, mapped_bytes, false);
  return mark(aligned(start + sizeof(origin), TSM_CACHE_LINE), start, mapped_bytes);
}

void *tsm_allocate(size_t size, tsm_memory_kind kind) {
  if (size > SIZE_MAX - 4 * HUGE_PAGE) return NULL;
  if (kind == TSM_DENSE && size >= HUGE_PAGE) return on_huge_pages(size);
  if (kind == TSM_SPARSE && size >= LEAST_SPARSE_BYTES) return on_small_pages(size);
  return from_heap(size, kind == TSM_PLAIN ? 1 : TSM_CACHE_LINE);
}

void tsm_free(void *memory) {
  if (!memory) return;
  origin from = ((origin *)memory)[-1];
  if (from.mapped_bytes) {
    tsm_unmap_pages(from.start, from.mapped_bytes);
  } else {
    free(from.start);
  }
}
