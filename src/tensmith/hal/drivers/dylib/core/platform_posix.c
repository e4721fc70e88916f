#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _DARWIN_C_SOURCE

#include "platform.h"

#if !defined(_WIN32) && !defined(__wasm__)

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "allocator.h"

static void *thread_main(void *argument) {
  tsm_thread *thread = argument;
  thread->run(thread->argument);
  return NULL;
}

bool tsm_thread_start(tsm_thread *thread) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, TSM_STACK_BYTES);
  sigset_t blocked, previous;
  sigfillset(&blocked);
  /* A fault in a kernel must still reach the process's crash handler. */
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGILL);
  sigdelset(&blocked, SIGFPE);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  bool started = pthread_create(&thread->handle, &attributes, thread_main, thread) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

void tsm_thread_join(tsm_thread *thread) { pthread_join(thread->handle, NULL); }

void tsm_thread_yield(void) { sched_yield(); }

static pthread_key_t block_key;
static bool has_block_key;

static void create_block_key(void) {
  has_block_key = pthread_key_create(&block_key, tsm_free) == 0;
}

/* In a plug-in that is unloaded, `tsm_free` is gone by the time that the host's threads end. */
__attribute__((destructor)) static void delete_block_key(void) {
  if (has_block_key) pthread_key_delete(block_key);
}

static bool can_keep_blocks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_block_key);
  return has_block_key;
}

void *tsm_thread_block(void) { return can_keep_blocks() ? pthread_getspecific(block_key) : NULL; }

bool tsm_thread_keep_block(void *block) {
  return can_keep_blocks() && pthread_setspecific(block_key, block) == 0;
}

bool tsm_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

void tsm_lock(tsm_mutex *mutex) { pthread_mutex_lock(mutex); }

bool tsm_try_lock(tsm_mutex *mutex) { return pthread_mutex_trylock(mutex) == 0; }

void tsm_unlock(tsm_mutex *mutex) { pthread_mutex_unlock(mutex); }

void tsm_bell_init(tsm_bell *bell) {
  pthread_mutex_init(&bell->mutex, NULL);
  pthread_cond_init(&bell->condition, NULL);
  bell->rung = false;
}

void tsm_bell_destroy(tsm_bell *bell) {
  pthread_cond_destroy(&bell->condition);
  pthread_mutex_destroy(&bell->mutex);
}

void tsm_bell_ring(tsm_bell *bell) {
  pthread_mutex_lock(&bell->mutex);
  bell->rung = true;
  pthread_mutex_unlock(&bell->mutex);
  pthread_cond_signal(&bell->condition);
}

void tsm_bell_wait(tsm_bell *bell) {
  pthread_mutex_lock(&bell->mutex);
  while (!bell->rung) pthread_cond_wait(&bell->condition, &bell->mutex);
  bell->rung = false;
  pthread_mutex_unlock(&bell->mutex);
}

void *tsm_map_pages(size_t size) {
  void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

void tsm_unmap_pages(void *pages, size_t size) { munmap(pages, size); }

void tsm_discard_pages(void *start, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start & (page - 1);
  if (size < skipped + page) return;
#ifdef __linux__
  int advice = MADV_DONTNEED;
#else
  int advice = MADV_FREE;
#endif
  madvise((char *)start + skipped, (size - skipped) & ~(page - 1), advice);
}

void tsm_advise_pages(void *pages, size_t size, bool huge) {
#ifdef __linux__
  madvise(pages, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#else
  (void)pages, (void)size, (void)huge;
#endif
}

uint32_t tsm_cpu_count(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (uint32_t)CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (uint32_t)online : 1;
}

int64_t tsm_memory_bytes(void) {
  long pages = sysconf(_SC_PHYS_PAGES);
  return pages > 0 ? (int64_t)pages * sysconf(_SC_PAGESIZE) : PTRDIFF_MAX;
}

int64_t tsm_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * TSM_NS_PER_SECOND + now.tv_nsec;
}

#endif
