#include "value.h"

#include <string.h>

#include "allocator.h"
#include "integer.h"

void *tsm_object_create(size_t size, void (*finalize)(tsm_object *self)) {
  tsm_object *object = tsm_allocate(size, TSM_PLAIN);
  if (!object) return NULL;
  memset(object, 0, size);
  atomic_init(&object->references, 1);
  object->finalize = finalize;
  return object;
}

void *tsm_object_retain(void *object) {
  tsm_object *self = object;
  if (self) atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
  return object;
}

void tsm_object_release(void *object) {
  tsm_object *self = object;
  /* Nobody races with the only owner, who so saves the costlier step. */
  if (!self || (self->references > 1 && --self->references > 0)) return;
  if (self->finalize) self->finalize(self);
  tsm_free(self);
}

bool tsm_equal(tsm_value left, tsm_value right) {
  if (left.kind != right.kind) return false;
  return left.kind == TSM_BIG_INTEGER ? !tsm_compare(left, right) : left.bits == right.bits;
}

static void finalize_tuple(tsm_object *self) {
  tsm_tuple *tuple = (tsm_tuple *)self;
  for (uint32_t i = 0; i < tuple->count; i++) tsm_drop(tuple->items[i]);
}

tsm_tuple *tsm_tuple_create(const tsm_value *items, uint32_t count) {
  tsm_tuple *tuple = tsm_object_create(sizeof *tuple + count * sizeof *items, finalize_tuple);
  if (!tuple) return NULL;
  tuple->count = count;
  for (uint32_t i = 0; items && i < count; i++) tuple->items[i] = tsm_share(items[i]);
  return tuple;
}
