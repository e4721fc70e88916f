/* The results of the calls of a function that were used most recently. Thread-safe. Threads that
 * miss at once each make the call, so nobody waits while it runs. */
#ifndef TSM_MEMO_H
#define TSM_MEMO_H

#include "platform.h"
#include "value.h"

typedef struct tsm_memo tsm_memo;

/* An empty memo, which the caller owns, or NULL. It uses `lock`, which must outlive it. */
tsm_memo *tsm_memo_create(int64_t capacity, tsm_mutex *lock);

/* The results that are kept for `key`, as a reference for the caller, or NULL. */
tsm_tuple *tsm_memo_find(tsm_memo *memo, const tsm_value *key, uint32_t key_count);

/* Shares the key and the results. */
tsm_status tsm_memo_keep(tsm_memo *memo, const tsm_value *key, uint32_t key_count,
                         tsm_tuple *results);

#endif
