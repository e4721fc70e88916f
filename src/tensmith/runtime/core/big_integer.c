/* Arithmetic past 64 bits. It is rare, as in the size of a tensor that is about to be refused, so
 * it is plain and not fast. Operands are widened until the result cannot overflow. */
#include <string.h>

#include "failure.h"
#include "integer.h"

#define LIMB_BITS 32
#define MOST_BITS (1 << 18)
#define MOST_SPELLED_LIMBS 8

/* Any integer, as an endless row of limbs */

static uint32_t limb_count(tsm_value integer) {
  const tsm_big_integer *big = tsm_as(TSM_BIG_INTEGER, integer);
  return big ? big->count : 2;
}

static uint32_t sign_of(uint32_t limb) { return limb >> (LIMB_BITS - 1) ? UINT32_MAX : 0; }

static uint32_t limb_of(tsm_value integer, int64_t index) {
  const tsm_big_integer *big = tsm_as(TSM_BIG_INTEGER, integer);
  uint32_t count = limb_count(integer);
  if (index < 0) return 0;
  if (index >= count) return sign_of(limb_of(integer, count - 1));
  return big ? big->limbs[index] : (uint32_t)((uint64_t)integer.bits >> (LIMB_BITS * index));
}

static bool is_negative(tsm_value integer) { return limb_of(integer, limb_count(integer)); }

/* The 32 bits from `position` up. */
static uint32_t bits_at(tsm_value integer, int64_t position) {
  int64_t shift = position & (LIMB_BITS - 1), index = (position - shift) / LIMB_BITS;
  uint64_t pair = (uint64_t)limb_of(integer, index + 1) << LIMB_BITS | limb_of(integer, index);
  return (uint32_t)(pair >> shift);
}

int tsm_compare(tsm_value left, tsm_value right) {
  if (left.kind == TSM_INTEGER && right.kind == TSM_INTEGER) {
    return (left.bits > right.bits) - (left.bits < right.bits);
  }
  if (is_negative(left) != is_negative(right)) return is_negative(left) ? -1 : 1;
  for (int64_t i = limb_count(left) + limb_count(right); i >= 0; i--) {
    if (limb_of(left, i) != limb_of(right, i)) return limb_of(left, i) < limb_of(right, i) ? -1 : 1;
  }
  return 0;
}

int64_t tsm_clamped(tsm_value integer) {
  if (integer.kind != TSM_BIG_INTEGER) return integer.bits;
  return is_negative(integer) ? INT64_MIN : INT64_MAX;
}

uint64_t tsm_low_bits(tsm_value integer) {
  return (uint64_t)limb_of(integer, 1) << LIMB_BITS | limb_of(integer, 0);
}

/* Rows of `count` limbs, which wrap round */

static void negate(uint32_t *row, uint32_t count) {
  uint64_t carry = 1;
  for (uint32_t i = 0; i < count; i++, carry >>= LIMB_BITS) row[i] = (uint32_t)(carry += ~row[i]);
}

static void load_magnitude(uint32_t *row, uint32_t count, tsm_value integer) {
  for (uint32_t i = 0; i < count; i++) row[i] = limb_of(integer, i);
  if (is_negative(integer)) negate(row, count);
}

static bool is_zero(const uint32_t *row, uint32_t count) {
  while (count && !row[count - 1]) count--;
  return !count;
}

static void add_multiple(uint32_t *sum, uint32_t count, tsm_value integer, uint32_t factor) {
  uint64_t carry = 0;
  for (uint32_t i = 0; factor && i < count; i++, carry >>= LIMB_BITS) {
    sum[i] = (uint32_t)(carry += sum[i] + (uint64_t)limb_of(integer, i) * factor);
  }
}

/* Shifts `bit` in at the bottom, and returns the one that falls out at the top. */
static uint32_t shift_in(uint32_t *row, uint32_t count, uint32_t bit) {
  for (uint32_t i = 0; i < count; i++) {
    uint32_t top = row[i] >> (LIMB_BITS - 1);
    row[i] = row[i] << 1 | bit;
    bit = top;
  }
  return bit;
}

/* Adds the magnitude of `integer`, or takes it away. */
static void add_magnitude(uint32_t *sum, uint32_t count, tsm_value integer, bool subtracts) {
  bool is_reversed = subtracts != is_negative(integer);
  if (is_reversed) negate(sum, count);
  add_multiple(sum, count, integer, 1);
  if (is_reversed) negate(sum, count);
}

/* Long division of magnitudes, a bit at a time. `remainder` starts as zeros. */
static void divide_rows(uint32_t *dividend, uint32_t count, tsm_value divisor,
                        uint32_t *remainder) {
  uint32_t width = limb_count(divisor) + 1;
  for (uint32_t *limb = dividend + count; limb-- > dividend;) {
    for (int bit = 0; bit < LIMB_BITS; bit++) {
      shift_in(remainder, width, shift_in(limb, 1, 0));
      add_magnitude(remainder, width, divisor, true);
      if (sign_of(remainder[width - 1])) {
        add_magnitude(remainder, width, divisor, false);
      } else {
        *limb |= 1;
      }
    }
  }
}

/* The instructions. Each finds `count` zeros in `row`, and as many after them to work in. */

static void divide(tsm_opcode opcode, tsm_value left, tsm_value right, uint32_t *row,
                   uint32_t count) {
  bool wants_remainder = opcode == TSM_OP_REMAINDER;
  uint32_t *quotient = wants_remainder ? row + count : row;
  uint32_t *remainder = wants_remainder ? row : row + count;
  load_magnitude(quotient, count, left);
  divide_rows(quotient, count, right, remainder);
  bool is_below_zero = is_negative(left) != (!wants_remainder && is_negative(right));
  bool rounds_away = opcode == (is_below_zero ? TSM_OP_FLOOR_DIVIDE : TSM_OP_CEIL_DIVIDE);
  if (rounds_away && !is_zero(remainder, count)) add_multiple(row, count, tsm_integer(1), 1);
  if (is_below_zero) negate(row, count);
}

static void multiply(tsm_value left, tsm_value right, uint32_t *row, uint32_t count) {
  uint32_t *factors = row + count;
  load_magnitude(factors, count, right);
  for (uint32_t i = 0; i < count; i++) add_multiple(row + i, count - i, left, factors[i]);
  if (is_negative(right)) negate(row, count);
}

/* Limb `index` of the low `width` bits of `integer`. */
static uint32_t narrowed(tsm_value integer, int64_t width, bool is_signed, int64_t index) {
  int64_t kept = width - LIMB_BITS * index;
  uint32_t mask = kept >= LIMB_BITS ? UINT32_MAX : kept > 0 ? (1u << kept) - 1 : 0;
  bool is_filled = is_signed && bits_at(integer, width - 1) & 1;
  return (limb_of(integer, index) & mask) | (is_filled ? ~mask : 0);
}

static uint32_t bitwise(tsm_opcode opcode, tsm_value left, tsm_value right, int64_t index) {
  int64_t amount = tsm_clamped(right), shift = amount >= 0 && amount <= 64 ? amount : 64;
  switch (opcode) {
    case TSM_OP_AND: return limb_of(left, index) & limb_of(right, index);
    case TSM_OP_OR: return limb_of(left, index) | limb_of(right, index);
    case TSM_OP_XOR: return limb_of(left, index) ^ limb_of(right, index);
    case TSM_OP_SHIFT_LEFT: return bits_at(left, LIMB_BITS * index - shift);
    case TSM_OP_SHIFT_RIGHT: return bits_at(left, LIMB_BITS * index + shift);
    default: return narrowed(left, amount, opcode == TSM_OP_SIGNED, index);
  }
}

static void compute_row(tsm_opcode opcode, tsm_value left, tsm_value right, uint32_t *row,
                        uint32_t count) {
  if (opcode == TSM_OP_ADD || opcode == TSM_OP_SUBTRACT) {
    add_multiple(row, count, right, 1);
    if (opcode == TSM_OP_SUBTRACT) negate(row, count);
    add_multiple(row, count, left, 1);
  } else if (opcode == TSM_OP_MULTIPLY) {
    multiply(left, right, row, count);
  } else if (opcode <= TSM_OP_CEIL_DIVIDE) {
    divide(opcode, left, right, row, count);
  } else {
    for (uint32_t i = 0; i < count; i++) row[i] = bitwise(opcode, left, right, i);
  }
}

tsm_status tsm_compute_big(tsm_opcode opcode, tsm_value left, tsm_value right, tsm_value *result) {
  *result = tsm_integer(0);
  int64_t width = opcode >= TSM_OP_SIGNED ? tsm_clamped(right) : 0;
  if (width < 0 || width > MOST_BITS) return tsm_damaged("an integer has an impossible width");
  uint32_t count = limb_count(left) + limb_count(right) + (uint32_t)(width / LIMB_BITS) + 1;
  if (count > MOST_BITS / LIMB_BITS) {
    return tsm_fail(TSM_RUN_ERROR, "an index grows past %s bits", tsm_grouped(MOST_BITS).text);
  }
  tsm_big_integer *big = tsm_object_create(sizeof *big + 2 * count * sizeof *big->limbs, NULL);
  if (!big) return tsm_out_of_memory();
  uint32_t *row = (uint32_t *)(big + 1);
  compute_row(opcode, left, right, row, count);
  while (count > 2 && row[count - 1] == sign_of(row[count - 2])) count--;
  big->limbs = row;
  big->count = count;
  *result = tsm_reference(TSM_BIG_INTEGER, big);
  if (count == 2) tsm_assign(result, tsm_integer((int64_t)tsm_low_bits(*result)));
  return TSM_OK;
}

/* Returns the remainder. */
static uint32_t divide_by_ten(uint32_t *row, uint32_t count) {
  uint64_t rest = 0;
  for (uint32_t i = count; i-- > 0; rest %= 10) {
    rest = rest << LIMB_BITS | row[i];
    row[i] = (uint32_t)(rest / 10);
  }
  return (uint32_t)rest;
}

tsm_numeral tsm_spell(tsm_value integer, bool is_grouped) {
  uint32_t row[MOST_SPELLED_LIMBS], count = limb_count(integer);
  if (count > MOST_SPELLED_LIMBS) return (tsm_numeral){"countless"};
  load_magnitude(row, count, integer);
  tsm_numeral numeral = {""};
  char *end = numeral.text + sizeof numeral.text, *first = end - 1;
  for (int digits = 0; !digits || !is_zero(row, count); digits++) {
    if (is_grouped && digits && digits % 3 == 0) *--first = ',';
    *--first = (char)('0' + divide_by_ten(row, count));
  }
  if (is_negative(integer)) *--first = '-';
  memmove(numeral.text, first, (size_t)(end - first));
  return numeral;
}
