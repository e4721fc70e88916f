/** Made-up inputs, and a glimpse of outputs. */

/** @import { Tensor, TensorSpec } from "../runtime/api.d.ts" */

import { KINDS } from "../runtime/dtypes.js";

const USUAL_LENGTH = 16;
const USUAL_PICTURE = [1, 3, 224, 224];
const SHOWN_VALUES = 3;

/**
 * What to call a dynamic axis. Axes that are called the same have the same size.
 * @param {TensorSpec} spec
 * @param {number} axis
 */
function labelOf(spec, axis) {
  return String(spec.shape[axis] ?? `${spec.name}, axis ${axis}`);
}

/**
 * A likely size for each dynamic axis, by its label.
 * @param {readonly TensorSpec[]} specs
 */
export function usualSizes(specs) {
  /** @type {Map<string, number>} */
  const sizes = new Map();
  for (const spec of specs) {
    const isPicture = spec.shape.length === 4 && !spec.shape.slice(2).some(Number.isInteger);
    for (const [axis, size] of spec.shape.entries()) {
      const usual = isPicture ? USUAL_PICTURE[axis] : axis ? USUAL_LENGTH : 1;
      const label = labelOf(spec, axis);
      if (typeof size !== "number" && !sizes.has(label)) sizes.set(label, usual);
    }
  }
  return sizes;
}

/**
 * Floats are random. Ones suit masks, ids and counts alike.
 * @param {TensorSpec} spec
 * @param {Map<string, number>} sizes
 */
export function madeUp(spec, sizes) {
  const { array, digits, float } = KINDS[spec.dtype];
  const shape = spec.shape.map((size, axis) =>
    typeof size === "number" ? size : (sizes.get(labelOf(spec, axis)) ?? 1),
  );
  const data = new array(shape.reduce((a, b) => a * b, 1));
  const one = array.name.startsWith("Big") ? 1n : 1;
  for (let n = 0; digits && n < data.length; n++) data[n] = float ? Math.random() : one;
  return { data, shape };
}

/**
 * @param {TensorSpec} spec
 * @param {Tensor} tensor
 */
export function glimpse({ dtype }, { data }) {
  const { digits, float } = KINDS[dtype];
  const values = [...data.subarray(0, SHOWN_VALUES)].map((value) => {
    if (!digits) return `0x${value.toString(16)}`;
    return float ? Number(value).toPrecision(3) : String(value);
  });
  return [...values, ...(data.length > SHOWN_VALUES ? ["…"] : [])].join(", ");
}
