/* All memory of the core comes from here. Any thread may call these functions. */
#ifndef TSM_ALLOCATOR_H
#define TSM_ALLOCATOR_H

#include <stddef.h>

/* All but the first are aligned to a cache line. */
typedef enum {
  TSM_PLAIN,   /* Aligned as by `malloc`. */
  TSM_ALIGNED, /* From the heap, which reuses it without new page faults. */
  TSM_DENSE,   /* If it is large, on huge pages, which go back to the system when it is freed. */
  TSM_SPARSE,  /* It takes memory only as it is written. */
} tsm_memory_kind;

/* Memory with undefined contents, or NULL. */
void *tsm_allocate(size_t size, tsm_memory_kind kind);

/* Does nothing for NULL. */
void tsm_free(void *memory);

#endif
