/* What a register holds: an integer, some text, or a reference to an object. */
#ifndef TSM_VALUE_H
#define TSM_VALUE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "tensmith.h"

/* The start of everything whose references are counted. Any thread may count them. */
typedef struct tsm_object {
  _Atomic uint32_t references;
  void (*finalize)(struct tsm_object *self); /* Lets go of what it holds, or is NULL. */
} tsm_object;

/* `size` bytes of zeros that start with a `tsm_object`, of which the caller has the one reference.
 * Or NULL. */
void *tsm_object_create(size_t size, void (*finalize)(tsm_object *self));

/* Each of these takes any object, or NULL. */
void *tsm_object_retain(void *object);
void tsm_object_release(void *object);

/* Images hold the first three numbers. */
typedef enum {
  TSM_INTEGER,
  TSM_BIG_INTEGER, /* One that does not fit in 64 bits. */
  TSM_TEXT,
  TSM_DEVICE,
  TSM_TUPLE,
  TSM_EXECUTABLE,
  TSM_BUFFER,
  TSM_RECORDING,
  TSM_MEMO,
} tsm_kind;

/* All zeros are the integer 0, which also stands for no object. */
typedef struct {
  tsm_kind kind;
  /* Otherwise it is no object, or one that the machine owns, which threads then need not count. */
  bool is_counted;
  _Alignas(8) int64_t bits; /* The integer, or an address. */
} tsm_value;

static inline tsm_value tsm_integer(int64_t number) { return (tsm_value){.bits = number}; }

/* The value takes over the caller's reference. */
static inline tsm_value tsm_reference(tsm_kind kind, void *object) {
  return (tsm_value){kind, true, (int64_t)(uintptr_t)object};
}

static inline void *tsm_address(tsm_value value) { return (void *)(uintptr_t)value.bits; }

/* What `value` refers to, if it is of that kind, or else NULL. */
static inline void *tsm_as(tsm_kind kind, tsm_value value) {
  return value.kind == kind ? tsm_address(value) : NULL;
}

/* Another reference, for the caller to drop or to assign. */
static inline tsm_value tsm_share(tsm_value value) {
  if (value.is_counted) tsm_object_retain(tsm_address(value));
  return value;
}

static inline void tsm_drop(tsm_value value) {
  if (value.is_counted) tsm_object_release(tsm_address(value));
}

/* Drops what `place` held, and gives it the caller's reference. */
static inline void tsm_assign(tsm_value *place, tsm_value value) {
  tsm_value old = *place;
  *place = value;
  tsm_drop(old);
}

/* Integers are equal by value, and all else by identity. */
bool tsm_equal(tsm_value left, tsm_value right);

/* Values that it has references to. */
typedef struct {
  tsm_object object;
  uint32_t count;
  tsm_value items[];
} tsm_tuple;

/* A tuple that shares `items`, or holds zeros if they are NULL. The caller owns it. Or NULL. */
tsm_tuple *tsm_tuple_create(const tsm_value *items, uint32_t count);

#endif
