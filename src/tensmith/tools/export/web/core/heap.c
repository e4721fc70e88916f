/* malloc, for a memory that only grows, up to 4 GiB. Zig's own rounds sizes up to powers of two,
 * never joins what is freed, and serves one thread.
 *
 * Free blocks are listed by address, and the first that fits is taken. They are few, since a model
 * keeps its memory from call to call. */
#include <stdlib.h>

#include "platform.h"

#define PAGE_BYTES 65536
#define MOST_PAGES 65535 /* Without the last, no address after a block wraps around. */

typedef struct block {
  _Alignas(16) size_t size; /* With this header. */
  struct block *next;       /* While it is free. */
} block;

extern char __heap_base[], __heap_end[];

static tsm_mutex mutex = TSM_UNLOCKED;
static block *first_free;
static block *end; /* `memory.size` may not yet know that another thread has grown it. */

static block *after(block *some, size_t bytes) { return (block *)((char *)some + bytes); }

static void join_next(block *some) {
  if (after(some, some->size) != some->next) return;
  some->size += some->next->size;
  some->next = some->next->next;
}

static void add_free(block *freed, size_t size) {
  block **link = &first_free, *before = NULL;
  for (; *link && *link < freed; link = &before->next) before = *link;
  *freed = (block){size, *link};
  *link = freed;
  join_next(freed);
  if (before) join_next(before);
}

static block *take(size_t size) {
  for (block **link = &first_free, *found; (found = *link); link = &found->next) {
    if (found->size < size) continue;
    *link = found->next;
    if (found->size > size) {
      *link = after(found, size);
      **link = (block){found->size - size, found->next};
    }
    found->size = size;
    return found;
  }
  return NULL;
}

/* Makes room for `size` bytes, which no free block has. One at the end of memory counts. */
static bool grow(size_t size) {
  block *last = first_free;
  while (last && last->next) last = last->next;
  if (last && after(last, last->size) == end) size -= last->size;
  size_t pages = (uintptr_t)end / PAGE_BYTES, more = 1 + (size - 1) / PAGE_BYTES;
  if (pages + more > MOST_PAGES || __builtin_wasm_memory_grow(0, more) == SIZE_MAX) return false;
  add_free(end, more * PAGE_BYTES);
  end = after(end, more * PAGE_BYTES);
  return true;
}

void *malloc(size_t size) {
  if (size > (size_t)MOST_PAGES * PAGE_BYTES) return NULL;
  size += sizeof(block) + -size % sizeof(block);
  tsm_lock(&mutex);
  if (!end) {
    end = (block *)__heap_end;
    add_free((block *)__heap_base, (size_t)(__heap_end - __heap_base));
  }
  block *found = take(size);
  if (!found && grow(size)) found = take(size);
  tsm_unlock(&mutex);
  return found ? found + 1 : NULL;
}

void free(void *memory) {
  if (!memory) return;
  block *freed = (block *)memory - 1;
  tsm_lock(&mutex);
  add_free(freed, freed->size);
  tsm_unlock(&mutex);
}
