#include "memo.h"

#include "allocator.h"
#include "failure.h"

typedef struct memo_entry {
  struct memo_entry *older;
  uint64_t hash;
  tsm_tuple *key, *results;
} memo_entry;

/* A list, with the last that was used first. Even its far end is nearer than any recording. */
struct tsm_memo {
  tsm_object object;
  tsm_mutex *lock;
  int64_t capacity;
  memo_entry *newest;
};

static void free_entries(memo_entry *entry) {
  for (memo_entry *older; entry; entry = older) {
    older = entry->older;
    tsm_object_release(entry->key);
    tsm_object_release(entry->results);
    tsm_free(entry);
  }
}

static void finalize_memo(tsm_object *self) { free_entries(((tsm_memo *)self)->newest); }

tsm_memo *tsm_memo_create(int64_t capacity, tsm_mutex *lock) {
  tsm_memo *memo = tsm_object_create(sizeof *memo, finalize_memo);
  if (!memo) return NULL;
  memo->lock = lock;
  memo->capacity = capacity;
  return memo;
}

static uint64_t hash_of(const tsm_value *key, uint32_t count) {
  uint64_t hash = count;
  for (uint32_t i = 0; i < count; i++) {
    if (key[i].kind == TSM_INTEGER) hash = (hash ^ (uint64_t)key[i].bits) * 0x9E3779B97F4A7C15;
  }
  return hash;
}

static bool has_key(const memo_entry *entry, uint64_t hash, const tsm_value *key, uint32_t count) {
  if (entry->hash != hash || entry->key->count != count) return false;
  for (uint32_t i = 0; i < count; i++) {
    if (!tsm_equal(entry->key->items[i], key[i])) return false;
  }
  return true;
}

tsm_tuple *tsm_memo_find(tsm_memo *memo, const tsm_value *key, uint32_t key_count) {
  uint64_t hash = hash_of(key, key_count);
  tsm_tuple *results = NULL;
  tsm_lock(memo->lock);
  memo_entry **link = &memo->newest;
  while (*link && !has_key(*link, hash, key, key_count)) link = &(*link)->older;
  memo_entry *found = *link;
  if (found) {
    *link = found->older;
    found->older = memo->newest;
    memo->newest = found;
    results = tsm_object_retain(found->results);
  }
  tsm_unlock(memo->lock);
  return results;
}

tsm_status tsm_memo_keep(tsm_memo *memo, const tsm_value *key, uint32_t key_count,
                         tsm_tuple *results) {
  memo_entry *entry = tsm_allocate(sizeof *entry, TSM_PLAIN);
  tsm_tuple *kept_key = entry ? tsm_tuple_create(key, key_count) : NULL;
  if (!kept_key) {
    tsm_free(entry);
    return tsm_out_of_memory();
  }
  *entry = (memo_entry){NULL, hash_of(key, key_count), kept_key, tsm_object_retain(results)};
  tsm_lock(memo->lock);
  entry->older = memo->newest;
  memo->newest = entry;
  memo_entry **link = &memo->newest;
  for (int64_t kept = 0; *link && kept < memo->capacity; kept++) link = &(*link)->older;
  memo_entry *evicted = *link;
  *link = NULL;
  tsm_unlock(memo->lock);
  free_entries(evicted); /* A device may take locks of its own for this. */
  return TSM_OK;
}
