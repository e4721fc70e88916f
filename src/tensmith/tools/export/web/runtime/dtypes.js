/** Which JavaScript array holds each type of element, and what converts to it without loss. */

/** @import { Dtype } from "./api.d.ts" */

/**
 * @typedef {object} Kind
 * @property {import("./internal.d.ts").ArrayType} array
 * @property {number} [digits] Binary ones. Without them, the array holds bits and not numbers.
 * @property {boolean} [signed]
 * @property {boolean} [float]
 */

/** @type {Record<Dtype, Kind>} */
export const KINDS = {
  int8: { array: Int8Array, digits: 7, signed: true },
  int16: { array: Int16Array, digits: 15, signed: true },
  int32: { array: Int32Array, digits: 31, signed: true },
  int64: { array: BigInt64Array, digits: 63, signed: true },
  uint8: { array: Uint8Array, digits: 8 },
  uint16: { array: Uint16Array, digits: 16 },
  uint32: { array: Uint32Array, digits: 32 },
  uint64: { array: BigUint64Array, digits: 64 },
  float32: { array: Float32Array, digits: 24, signed: true, float: true },
  float64: { array: Float64Array, digits: 53, signed: true, float: true },
  bool: { array: Uint8Array, digits: 1 },
  float16: { array: Uint16Array },
  bfloat16: { array: Uint16Array },
};

/**
 * The type of a typed array's own elements. It goes by name, which holds across frames too.
 * @param {ArrayBufferView} array
 */
export function dtypeOf(array) {
  const name = String(Reflect.get(array, Symbol.toStringTag));
  return /** @type {Dtype} */ (name.replace(/Big|Clamped|Array/g, "").toLowerCase());
}

/**
 * Whether `kind` holds every value of `other`.
 * @param {Kind} kind
 * @param {Kind} other
 */
export function holdsAll(kind, other) {
  const isWider = (kind.digits ?? 0) >= (other.digits ?? Infinity);
  return isWider && (kind.signed || !other.signed) && (kind.float || !other.float);
}

/**
 * A float may be rounded, but may not overflow.
 * @param {Kind} kind
 * @param {unknown} value
 */
export function holds(kind, value) {
  if (typeof value === "boolean") return true;
  if (typeof value !== "number" && typeof value !== "bigint") return false;
  const number = Number(value);
  if (kind.float) {
    const rounded = kind.array === Float32Array ? Math.fround(number) : number;
    return Number.isFinite(rounded) === Number.isFinite(number);
  }
  const end = 2 ** (kind.digits ?? 0);
  return Number.isInteger(number) && value >= (kind.signed ? -end : 0) && value < end;
}
