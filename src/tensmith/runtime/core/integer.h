/* Exact integers. Nearly all fit in 64 bits and cost no memory; the others grow as they need to. */
#ifndef TSM_INTEGER_H
#define TSM_INTEGER_H

#include "bytecode.h"
#include "value.h"

/* Immutable. It is in two's complement, lowest limb first, with no limb to spare. */
typedef struct {
  tsm_object object;
  uint32_t count;
  const uint32_t *limbs;
} tsm_big_integer;

/* Computes an instruction from ADD to UNSIGNED. The caller owns `result`. */
tsm_status tsm_compute(tsm_opcode opcode, tsm_value left, tsm_value right, tsm_value *result);

/* The same for any two integers, but slowly. It is not for comparisons, or a division by zero. */
tsm_status tsm_compute_big(tsm_opcode opcode, tsm_value left, tsm_value right, tsm_value *result);

/* Negative, zero or positive, as `left - right` is. */
int tsm_compare(tsm_value left, tsm_value right);

/* The nearest 64-bit integer. */
int64_t tsm_clamped(tsm_value integer);

/* The lowest 64 bits. */
uint64_t tsm_low_bits(tsm_value integer);

/* The integer that `size` bytes hold, sign-extended. There are from 1 to 8, the lowest first. */
int64_t tsm_from_bytes(const void *bytes, size_t size);

typedef struct {
  char text[112];
} tsm_numeral;

/* In decimal, and if `is_grouped`, with a comma after the thousands. */
tsm_numeral tsm_spell(tsm_value integer, bool is_grouped);

static inline tsm_numeral tsm_decimal(int64_t number) {
  return tsm_spell(tsm_integer(number), false);
}

static inline tsm_numeral tsm_grouped(int64_t number) {
  return tsm_spell(tsm_integer(number), true);
}

#endif
