#include "platform.h"

#ifdef _WIN32

#include "allocator.h"

static DWORD WINAPI thread_main(void *argument) {
  tsm_thread *thread = argument;
  thread->run(thread->argument);
  return 0;
}

bool tsm_thread_start(tsm_thread *thread) {
  thread->handle = CreateThread(NULL, TSM_STACK_BYTES, thread_main, thread,
                                STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->handle != NULL;
}

void tsm_thread_join(tsm_thread *thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
}

void tsm_thread_yield(void) { SwitchToThread(); }

static BOOL CALLBACK create_block_key(INIT_ONCE *once, void *key, void **unused) {
  (void)once, (void)unused;
  /* Threads call `tsm_free` as they end, so whichever DLL holds it must never be unloaded. */
  const DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  HMODULE holder;
  GetModuleHandleExW(flags, key, &holder);
  *(DWORD *)key = FlsAlloc(tsm_free);
  return TRUE;
}

/* If there is none to be had, Windows refuses this one wherever it is used. */
static DWORD block_key(void) {
  static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
  static DWORD key;
  InitOnceExecuteOnce(&once, create_block_key, &key, NULL);
  return key;
}

void *tsm_thread_block(void) { return FlsGetValue(block_key()); }

bool tsm_thread_keep_block(void *block) { return FlsSetValue(block_key(), block); }

bool tsm_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return true;
}

void tsm_lock(tsm_mutex *mutex) { AcquireSRWLockExclusive(mutex); }

bool tsm_try_lock(tsm_mutex *mutex) { return TryAcquireSRWLockExclusive(mutex); }

void tsm_unlock(tsm_mutex *mutex) { ReleaseSRWLockExclusive(mutex); }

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

void *tsm_map_pages(size_t size) {
  return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void tsm_unmap_pages(void *pages, size_t size) {
  (void)size;
  VirtualFree(pages, 0, MEM_RELEASE);
}

void tsm_discard_pages(void *start, size_t size) {
  size_t page = 4096, skipped = -(uintptr_t)start & (page - 1);
  if (size < skipped + page) return;
  VirtualAlloc((char *)start + skipped, (size - skipped) & ~(page - 1), MEM_RESET, PAGE_READWRITE);
}

void tsm_advise_pages(void *pages, size_t size, bool huge) { (void)pages, (void)size, (void)huge; }

uint32_t tsm_cpu_count(void) {
  DWORD_PTR allowed = 0, all;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return allowed ? (uint32_t)__builtin_popcountll(allowed)
                 : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int64_t tsm_memory_bytes(void) {
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : PTRDIFF_MAX;
}

int64_t tsm_now_ns(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (int64_t)((double)ticks.QuadPart * TSM_NS_PER_SECOND / (double)frequency.QuadPart);
}

#endif
