/** Turns what a caller passes into the arrays that a signature asks for, or says why not. */

/** @import { Input, Tensor, TensorSpec, TypedArray } from "./api.d.ts" */

import { dtypeOf, holds, holdsAll, KINDS } from "./dtypes.js";
import { InputError, quoted } from "./errors.js";

/**
 * Such as `float32[batch, 3]`.
 * @param {Omit<TensorSpec, "name">} spec
 */
export function describe({ dtype, shape }) {
  return `${dtype}[${shape.map((size) => size ?? "?").join(", ")}]`;
}

/**
 * The tensors in the order of `specs`. Their shapes are left for the virtual machine to check.
 * @param {readonly TensorSpec[]} specs
 * @param {Record<string, Input>} given
 */
export function bind(specs, given) {
  /** @param {string} cause */
  const refusal = (cause) => {
    const all = specs.map((spec) => `${spec.name}: ${describe(spec)}`);
    return new InputError(`${cause}; the model takes (${all.join(", ")})`);
  };
  if (!given || typeof given !== "object" || Symbol.iterator in given) {
    throw refusal(`expected an object with the inputs by name, got ${typeName(given)}`);
  }
  const names = specs.map((spec) => spec.name);
  const keys = Object.keys(given);
  const unknown = keys.filter((key) => !names.includes(key));
  if (unknown.length) throw refusal(`unknown input ${quoted(...unknown)}`);
  const missing = names.filter((name) => !keys.includes(name));
  if (missing.length) {
    const counts = `expected ${names.length}, got ${keys.length}`;
    throw refusal(`missing input ${quoted(...missing)}: ${counts}`);
  }
  return specs.map((spec) => tensorOf(spec, given[spec.name]));
}

/**
 * @param {TensorSpec} spec
 * @param {Input} input
 * @returns {Tensor}
 */
function tensorOf(spec, input) {
  const { data, shape } = input ?? {};
  const isTyped = ArrayBuffer.isView(data) && "length" in data;
  if (!(isTyped || Array.isArray(data)) || !Array.isArray(shape)) {
    throw mismatch(spec, `${typeName(input)}; pass { data, shape }, with an array for each`);
  }
  if (!shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw mismatch(spec, `the impossible shape [${shape.join(", ")}]`);
  }
  const length = shape.reduce((a, b) => a * b, 1);
  if (data.length !== length) {
    const wanted = `the shape [${shape.join(", ")}], which takes ${length}`;
    throw mismatch(spec, `${data.length} numbers for ${wanted}`);
  }
  return { data: isTyped ? fromTyped(spec, data, shape) : fromValues(spec, data), shape };
}

/**
 * A typed array's type must fit, whatever it holds.
 * @param {TensorSpec} spec
 * @param {TypedArray} data
 * @param {number[]} shape
 */
function fromTyped(spec, data, shape) {
  const [kind, dtype] = [KINDS[spec.dtype], dtypeOf(data)];
  const { buffer, byteOffset, length } = data;
  if (dtype === spec.dtype || (dtype === "uint16" && !kind.digits)) {
    return new kind.array(buffer, byteOffset, length);
  }
  const isTruths = dtype === "uint8" && spec.dtype === "bool";
  const isWidened = dtype === "float16" && kind.float;
  if (isTruths || isWidened || holdsAll(kind, KINDS[dtype])) return fromValues(spec, data);
  const fix = kind.digits
    ? `the conversion can lose values, so make it yourself with ${kind.array.name}.from`
    : `pass its bits in a ${kind.array.name}`;
  throw mismatch(spec, `${describe({ dtype, shape })}; ${fix}`);
}

/**
 * @param {TensorSpec} spec
 * @param {ArrayLike<number | bigint | boolean>} values
 */
function fromValues(spec, values) {
  const kind = KINDS[spec.dtype];
  if (!kind.digits) throw mismatch(spec, `Array; pass its bits in a ${kind.array.name}`);
  const array = new kind.array(values.length);
  const convert = kind.array.name.startsWith("Big") ? BigInt : Number;
  for (let n = 0; n < values.length; n++) {
    const value = values[n];
    if (!holds(kind, value)) {
      const shown = typeof value === "number" || typeof value === "bigint";
      const what = shown ? `the value ${value}` : `a value of type ${typeName(value)}`;
      throw mismatch(spec, `${what}, which ${spec.dtype} cannot hold`);
    }
    array[n] = convert(value);
  }
  return array;
}

/** @param {unknown} value */
function typeName(value) {
  return value?.constructor?.name ?? String(value && typeof value);
}

/**
 * @param {TensorSpec} spec
 * @param {string} got
 */
function mismatch(spec, got) {
  return new InputError(`input ${quoted(spec.name)}: expected ${describe(spec)}, got ${got}`);
}
