#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "rough_clock.h"

#include "platform.h"

#ifdef __linux__

#include <time.h>

int64_t tsm_rough_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (int64_t)now.tv_sec * TSM_NS_PER_SECOND + now.tv_nsec;
}

#else

int64_t tsm_rough_now_ns(void) { return tsm_now_ns(); }

#endif
