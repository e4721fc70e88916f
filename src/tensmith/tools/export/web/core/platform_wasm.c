/* The platform of a browser, or of Node.
 *
 * JavaScript starts the workers beforehand, and each waits in `tsm_serve_thread` for a thread to
 * run. A page's own thread is forbidden to sleep, so it spins where any other would. */
#include <stdlib.h>

#include "allocator.h"
#include "platform.h"

#define FOR_EVER (-1)
#define NS_PER_MS 1e6

__attribute__((import_name("now"))) double tsm_now_ms(void);
__attribute__((import_name("maySleep"))) bool tsm_may_sleep(void);

static _Atomic(tsm_thread *) unserved; /* A stack, of threads that each come only once. */
static _Thread_local void *own_block;

/* Inlined, these would get an offset in their instructions. Node 20 then wakes nobody. */

__attribute__((noinline)) static void sleep_while_zero(void *word) {
  __builtin_wasm_memory_atomic_wait32(word, 0, FOR_EVER);
}

__attribute__((noinline)) static void wake_all(void *word) {
  __builtin_wasm_memory_atomic_notify(word, UINT32_MAX);
}

/* Threads */

TSM_EXPORT void tsm_serve_thread(void) {
  tsm_thread *thread;
  do {
    while (!(thread = unserved)) sleep_while_zero(&unserved);
  } while (!atomic_compare_exchange_weak(&unserved, &thread, thread->handle.next));
  thread->run(thread->argument);
  tsm_free(own_block);
  thread->handle.has_ended = true;
}

bool tsm_thread_start(tsm_thread *thread) {
  thread->handle.has_ended = false;
  thread->handle.next = unserved;
  while (!atomic_compare_exchange_weak(&unserved, &thread->handle.next, thread)) continue;
  wake_all(&unserved);
  return true;
}

void tsm_thread_join(tsm_thread *thread) {
  while (!thread->handle.has_ended) continue;
}

void tsm_thread_yield(void) {}

void *tsm_thread_block(void) { return own_block; }

bool tsm_thread_keep_block(void *block) {
  own_block = block;
  return true;
}

bool tsm_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return true;
}

/* Locks. There is one caller, so only the heap's is ever contended, and briefly. */

void tsm_lock(tsm_mutex *mutex) {
  while (!tsm_try_lock(mutex)) continue;
}

bool tsm_try_lock(tsm_mutex *mutex) { return !atomic_exchange(mutex, true); }

void tsm_unlock(tsm_mutex *mutex) { *mutex = false; }

void tsm_bell_init(tsm_bell *bell) { bell->condition = 0; }

void tsm_bell_destroy(tsm_bell *bell) { (void)bell; }

void tsm_bell_ring(tsm_bell *bell) {
  bell->condition = 1;
  wake_all(&bell->condition);
}

void tsm_bell_wait(tsm_bell *bell) {
  while (!atomic_exchange(&bell->condition, 0)) {
    if (tsm_may_sleep()) sleep_while_zero(&bell->condition);
  }
}

/* Memory */

void *tsm_map_pages(size_t size) { return malloc(size); }

void tsm_unmap_pages(void *pages, size_t size) {
  (void)size;
  free(pages);
}

void tsm_discard_pages(void *start, size_t size) { (void)start, (void)size; }

void tsm_advise_pages(void *pages, size_t size, bool huge) { (void)pages, (void)size, (void)huge; }

/* The machine */

uint32_t tsm_cpu_count(void) { return 1; }

int64_t tsm_memory_bytes(void) { return SIZE_MAX; }

int64_t tsm_now_ns(void) { return (int64_t)(tsm_now_ms() * NS_PER_MS); }
