/* A forked child has only the thread that forked, and locks that the others may still hold. */
#ifndef TSM_FORK_H
#define TSM_FORK_H

#include "platform.h"

typedef struct tsm_fork_watch {
  /* If not NULL, each fork waits for this lock, so the child finds what it guards whole. A thread
   * that holds it must wait for nothing else. */
  tsm_mutex *lock;
  /* If not NULL, it runs in the child, before that has other threads. */
  void (*in_child)(void *subject);
  void *subject;
  struct tsm_fork_watch *next, **link;
} tsm_fork_watch;

/* `watch` must stay in place until it is removed. Returns false if memory ran out. Thread-safe. */
bool tsm_fork_watch_add(tsm_fork_watch *watch);

/* Does nothing if it was not added. Thread-safe. */
void tsm_fork_watch_remove(tsm_fork_watch *watch);

#endif
