/* The little that the core needs from the operating system. */
#ifndef TSM_PLATFORM_H
#define TSM_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
typedef HANDLE tsm_thread_handle;
typedef SRWLOCK tsm_mutex;
typedef CONDITION_VARIABLE tsm_condition;
#else
#include <pthread.h>
typedef pthread_t tsm_thread_handle;
typedef pthread_mutex_t tsm_mutex;
typedef pthread_cond_t tsm_condition;
#endif

/* Data that different threads write is kept this far apart. CPUs fetch lines in pairs. */
#define TSM_CACHE_LINE 128

typedef struct {
  void (*run)(void *argument);
  void *argument;
  tsm_thread_handle handle;
} tsm_thread;

/* Starts a thread that takes no signals. `thread` must stay in place until it is joined. */
bool tsm_thread_start(tsm_thread *thread);
void tsm_thread_join(tsm_thread *thread);
void tsm_thread_yield(void);

/* The calling thread's own memory: at least `size` bytes, aligned to a cache line, or NULL.
 * It is allocated only when it has to grow, and freed when the thread ends. */
void *tsm_thread_scratch(size_t size);

/* One thread waits, and any thread rings. A ring that comes before the wait is remembered. */
typedef struct {
  tsm_mutex mutex;
  tsm_condition condition;
  bool rung;
} tsm_bell;

void tsm_bell_init(tsm_bell *bell);
void tsm_bell_destroy(tsm_bell *bell);
void tsm_bell_ring(tsm_bell *bell);
void tsm_bell_wait(tsm_bell *bell);

/* Memory aligned to a cache line, or NULL. */
void *tsm_aligned_alloc(size_t size);
void tsm_aligned_free(void *memory);

/* A monotonic clock. */
int64_t tsm_now_ns(void);

/* Tells the CPU that this thread is spinning. */
static inline void tsm_pause(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb"); /* `yield` does nothing on most cores. */
#endif
}

#endif
