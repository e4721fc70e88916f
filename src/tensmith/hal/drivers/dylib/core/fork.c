#include "fork.h"

static tsm_mutex watches_lock = TSM_UNLOCKED;
static tsm_fork_watch *watches;
static bool is_told_of_forks;

static void before_fork(void) {
  tsm_lock(&watches_lock);
  for (tsm_fork_watch *each = watches; each; each = each->next) {
    if (each->lock) tsm_lock(each->lock);
  }
}

static void after_fork(void) {
  for (tsm_fork_watch *each = watches; each; each = each->next) {
    if (each->lock) tsm_unlock(each->lock);
  }
  tsm_unlock(&watches_lock);
}

static void after_fork_in_child(void) {
  after_fork();
  for (tsm_fork_watch *each = watches; each; each = each->next) {
    if (each->in_child) each->in_child(each->subject);
  }
}

bool tsm_fork_watch_add(tsm_fork_watch *watch) {
  tsm_lock(&watches_lock);
  bool is_added = is_told_of_forks || tsm_at_fork(before_fork, after_fork, after_fork_in_child);
  if (is_added) {
    is_told_of_forks = true;
    watch->next = watches;
    watch->link = &watches;
    if (watches) watches->link = &watch->next;
    watches = watch;
  }
  tsm_unlock(&watches_lock);
  return is_added;
}

void tsm_fork_watch_remove(tsm_fork_watch *watch) {
  tsm_lock(&watches_lock);
  if (watch->link) {
    *watch->link = watch->next;
    if (watch->next) watch->next->link = watch->link;
  }
  tsm_unlock(&watches_lock);
}
