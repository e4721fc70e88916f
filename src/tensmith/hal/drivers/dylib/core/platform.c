#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE

#include "platform.h"

#include <stdlib.h>

/* What a main thread has on Linux, so that a kernel works wherever it happens to run. */
#define STACK_BYTES (8 << 20)
#define NS_PER_SECOND 1000000000

#ifdef _WIN32

#include <malloc.h>

static DWORD WINAPI thread_main(void *argument) {
  tsm_thread *thread = argument;
  thread->run(thread->argument);
  return 0;
}

bool tsm_thread_start(tsm_thread *thread) {
  thread->handle =
      CreateThread(NULL, STACK_BYTES, thread_main, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->handle != NULL;
}

void tsm_thread_join(tsm_thread *thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
}

void tsm_thread_yield(void) { SwitchToThread(); }

void tsm_bell_init(tsm_bell *bell) {
  *bell = (tsm_bell){SRWLOCK_INIT, CONDITION_VARIABLE_INIT, false};
}

void tsm_bell_destroy(tsm_bell *bell) { (void)bell; }

void tsm_bell_ring(tsm_bell *bell) {
  AcquireSRWLockExclusive(&bell->mutex);
  bell->rung = true;
  ReleaseSRWLockExclusive(&bell->mutex);
  WakeConditionVariable(&bell->condition);
}

void tsm_bell_wait(tsm_bell *bell) {
  AcquireSRWLockExclusive(&bell->mutex);
  while (!bell->rung) SleepConditionVariableSRW(&bell->condition, &bell->mutex, INFINITE, 0);
  bell->rung = false;
  ReleaseSRWLockExclusive(&bell->mutex);
}

void *tsm_aligned_alloc(size_t size) { return _aligned_malloc(size, TSM_CACHE_LINE); }

void tsm_aligned_free(void *memory) { _aligned_free(memory); }

int64_t tsm_now_ns(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (int64_t)((double)ticks.QuadPart * NS_PER_SECOND / (double)frequency.QuadPart);
}

static DWORD scratch_key;

__attribute__((constructor)) static void create_scratch_key(void) {
  scratch_key = FlsAlloc(tsm_aligned_free);
}

static void *get_scratch(void) { return FlsGetValue(scratch_key); }

static void set_scratch(void *block) { FlsSetValue(scratch_key, block); }

#else

#include <sched.h>
#include <signal.h>
#include <time.h>

static void *thread_main(void *argument) {
  tsm_thread *thread = argument;
  thread->run(thread->argument);
  return NULL;
}

bool tsm_thread_start(tsm_thread *thread) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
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

void *tsm_aligned_alloc(size_t size) {
  void *memory;
  return posix_memalign(&memory, TSM_CACHE_LINE, size) == 0 ? memory : NULL;
}

void tsm_aligned_free(void *memory) { free(memory); }

int64_t tsm_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static pthread_key_t scratch_key;

__attribute__((constructor)) static void create_scratch_key(void) {
  pthread_key_create(&scratch_key, tsm_aligned_free);
}

static void *get_scratch(void) { return pthread_getspecific(scratch_key); }

static void set_scratch(void *block) { pthread_setspecific(scratch_key, block); }

#endif

typedef struct {
  size_t size;
  _Alignas(TSM_CACHE_LINE) char bytes[];
} scratch_block;

void *tsm_thread_scratch(size_t size) {
  scratch_block *block = get_scratch();
  if (!block || block->size < size) {
    tsm_aligned_free(block);
    block = tsm_aligned_alloc(sizeof *block + size);
    set_scratch(block);
    if (!block) return NULL;
    block->size = size;
  }
  return block->bytes;
}
