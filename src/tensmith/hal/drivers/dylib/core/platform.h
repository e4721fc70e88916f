/* The little that the core needs from the operating system. Each platform_*.c serves one kind. */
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
#define TSM_UNLOCKED SRWLOCK_INIT
#elif defined(__wasm__) /* Its platform_wasm.c is with the web's exporter. */
typedef struct {
  struct tsm_thread *next;
  atomic_bool has_ended;
} tsm_thread_handle;
typedef atomic_bool tsm_mutex;
typedef atomic_int tsm_condition;
#define TSM_UNLOCKED false
#else
#include <pthread.h>
typedef pthread_t tsm_thread_handle;
typedef pthread_mutex_t tsm_mutex;
typedef pthread_cond_t tsm_condition;
#define TSM_UNLOCKED PTHREAD_MUTEX_INITIALIZER
#endif

/* Data that different threads write is kept this far apart. CPUs fetch lines in pairs. */
#define TSM_CACHE_LINE 128

#define TSM_NS_PER_SECOND 1000000000

/* Threads */

/* What a main thread has on Linux, so that a kernel works wherever it happens to run. */
#define TSM_STACK_BYTES (8 << 20)

typedef struct tsm_thread {
  void (*run)(void *argument);
  void *argument;
  tsm_thread_handle handle;
} tsm_thread;

/* Starts a thread that takes no signals. `thread` must stay in place until it is joined. */
bool tsm_thread_start(tsm_thread *thread);
void tsm_thread_join(tsm_thread *thread);
void tsm_thread_yield(void);

/* Each thread may keep one block from `tsm_allocate`, which is freed when the thread ends. */
void *tsm_thread_block(void);
bool tsm_thread_keep_block(void *block);

/* Has every later fork call these, as `pthread_atfork` does. False if memory ran out. */
bool tsm_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Locks. A mutex starts as `TSM_UNLOCKED`, and needs no destroying. */

void tsm_lock(tsm_mutex *mutex);
bool tsm_try_lock(tsm_mutex *mutex);
void tsm_unlock(tsm_mutex *mutex);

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

/* Memory */

/* Gives back the whole pages within part of a block. Its contents are then undefined. */
void tsm_discard_pages(void *start, size_t size);

/* The rest is for allocator.c alone. */

/* Fresh pages, which take memory only as they are written, or NULL. */
void *tsm_map_pages(size_t size);
void tsm_unmap_pages(void *pages, size_t size);

/* Asks for huge pages, or for none, where the system takes such advice. `pages` starts one. */
void tsm_advise_pages(void *pages, size_t size, bool huge);

/* The machine */

/* How many CPUs this process may run on. */
uint32_t tsm_cpu_count(void);

/* The most that could ever be allocated. */
int64_t tsm_memory_bytes(void);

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
