/* A clock for deadlines. Reading the exact one takes as long as a small kernel does. */
#ifndef TSM_ROUGH_CLOCK_H
#define TSM_ROUGH_CLOCK_H

#include <stdint.h>

/* Like `tsm_now_ns`, but it may lag by some milliseconds. */
int64_t tsm_rough_now_ns(void);

#endif
