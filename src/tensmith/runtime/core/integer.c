/* Arithmetic in 64 bits, for as long as that is exact. */
#include "integer.h"

#include <string.h>

#include "failure.h"

static bool is_integer(tsm_value value) {
  return value.kind == TSM_INTEGER || value.kind == TSM_BIG_INTEGER;
}

static bool is_division(tsm_opcode opcode) {
  return opcode >= TSM_OP_DIVIDE && opcode <= TSM_OP_CEIL_DIVIDE;
}

static int64_t sign_extended(uint64_t bits, int64_t width) {
  return (int64_t)(bits << (64 - width)) >> (64 - width);
}

static int64_t divided(tsm_opcode opcode, int64_t left, int64_t right) {
  int64_t quotient = left / right, remainder = left % right;
  bool is_negative = (left < 0) != (right < 0);
  if (opcode == TSM_OP_REMAINDER) return remainder;
  if (opcode == TSM_OP_FLOOR_DIVIDE) return quotient - (remainder && is_negative);
  if (opcode == TSM_OP_CEIL_DIVIDE) return quotient + (remainder && !is_negative);
  return quotient;
}

/* Returns false if 64 bits may not do. */
static bool compute_small(tsm_opcode opcode, int64_t left, int64_t right, int64_t *result) {
  switch (opcode) {
    case TSM_OP_ADD: return !__builtin_add_overflow(left, right, result);
    case TSM_OP_SUBTRACT: return !__builtin_sub_overflow(left, right, result);
    case TSM_OP_MULTIPLY: return !__builtin_mul_overflow(left, right, result);
    case TSM_OP_AND: *result = left & right; return true;
    case TSM_OP_OR: *result = left | right; return true;
    case TSM_OP_XOR: *result = left ^ right; return true;
    case TSM_OP_SHIFT_LEFT:
      return right >= 0 && right < 63 && !__builtin_mul_overflow(left, INT64_C(1) << right, result);
    case TSM_OP_SHIFT_RIGHT: *result = left >> (right >= 0 && right < 63 ? right : 63); return true;
    case TSM_OP_SIGNED:
      if (right < 1 || right > 64) return false;
      *result = sign_extended((uint64_t)left, right);
      return true;
    case TSM_OP_UNSIGNED:
      if (right < 1 || right > 64) return false;
      *result = (int64_t)((uint64_t)left & (UINT64_MAX >> (64 - right)));
      return *result >= 0;
    default:
      if (left == INT64_MIN) return false;
      *result = divided(opcode, left, right);
      return true;
  }
}

tsm_status tsm_compute(tsm_opcode opcode, tsm_value left, tsm_value right, tsm_value *result) {
  *result = tsm_integer(0);
  if (opcode == TSM_OP_EQUAL || opcode == TSM_OP_NOT_EQUAL) {
    result->bits = tsm_equal(left, right) == (opcode == TSM_OP_EQUAL);
  } else if (!is_integer(left) || !is_integer(right)) {
    return tsm_damaged("it computes with what is no integer");
  } else if (opcode == TSM_OP_LESS || opcode == TSM_OP_LESS_EQUAL) {
    int order = tsm_compare(left, right);
    result->bits = opcode == TSM_OP_LESS ? order < 0 : order <= 0;
  } else if (opcode == TSM_OP_MINIMUM || opcode == TSM_OP_MAXIMUM) {
    bool is_left = (tsm_compare(left, right) < 0) == (opcode == TSM_OP_MINIMUM);
    *result = tsm_share(is_left ? left : right);
  } else if (is_division(opcode) && !right.bits) {
    return tsm_fail(TSM_RUN_ERROR, "integer division by zero");
  } else if (left.kind != TSM_INTEGER || right.kind != TSM_INTEGER ||
             !compute_small(opcode, left.bits, right.bits, &result->bits)) {
    return tsm_compute_big(opcode, left, right, result);
  }
  return TSM_OK;
}

int64_t tsm_from_bytes(const void *bytes, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, bytes, size);
  return sign_extended(bits, 8 * (int64_t)size);
}
