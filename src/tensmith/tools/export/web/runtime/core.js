/** An instance of the virtual machine, and the structures of `tensmith.h` in its memory. */

/** @import { Dtype, Tensor, TensorSpec } from "./api.d.ts" */
/** @import { Exports } from "./internal.d.ts" */

import { KINDS } from "./dtypes.js";
import { InputError, LoadError, RunError } from "./errors.js";

const ERRORS = [undefined, LoadError, InputError, RunError]; // by tsm_status
const ALIGNED = 1; // a tsm_memory_kind
const TENSOR_BYTES = 16;
const SPEC_BYTES = 20;
const SIGNATURE_BYTES = 20;
const ENTRY_BYTES = 8;

/**
 * @param {WebAssembly.Module} module
 * @param {WebAssembly.Memory} memory
 */
export async function instantiate(module, memory) {
  const sleeps = maySleep(memory);
  const env = { memory, now: () => performance.now(), maySleep: () => sleeps };
  const { exports } = await WebAssembly.instantiate(module, { env });
  return /** @type {Exports} */ (/** @type {unknown} */ (exports));
}

/** @param {WebAssembly.Memory} memory */
function maySleep(memory) {
  try {
    return Boolean(Atomics.wait(new Int32Array(memory.buffer), 0, 0, 0));
  } catch {
    return false;
  }
}

/** Addresses past 2 GiB come out of WebAssembly as negative numbers, which `>>> 0` puts right. */
export class Core {
  /** @type {Map<string, number>} The tsm_dtype of each name that a spec has had. */
  #dtypes = new Map();
  #memory;
  #view;
  #result;

  /**
   * @param {Exports} exports
   * @param {WebAssembly.Memory} memory
   */
  constructor(exports, memory) {
    this.exports = exports;
    this.#memory = memory;
    this.#view = new DataView(memory.buffer);
    this.#result = this.allocate(8, "the model");
  }

  /** Any call may have grown the memory, which then has a new buffer. */
  get view() {
    const { buffer } = this.#memory;
    if (buffer !== this.#view.buffer) this.#view = new DataView(buffer);
    return this.#view;
  }

  /**
   * @param {number} size
   * @param {string} purpose
   */
  allocate(size, purpose) {
    const address = size < 2 ** 32 && this.exports.tsm_allocate(size, ALIGNED) >>> 0;
    if (!address) throw new RunError(`out of memory: cannot allocate ${size} bytes for ${purpose}`);
    return address;
  }

  /**
   * @param {number} address
   * @param {ArrayBufferView} data
   */
  write(address, { buffer, byteOffset, byteLength }) {
    const bytes = new Uint8Array(buffer, byteOffset, byteLength);
    new Uint8Array(this.view.buffer, address, byteLength).set(bytes);
  }

  /** @param {number} status */
  check(status) {
    const Failure = ERRORS[status];
    if (Failure) throw new Failure(this.#text(this.exports.tsm_last_error()));
  }

  /** @param {(result: number) => number} make Stores a model at `result`, or fails. */
  model(make) {
    this.check(make(this.#result));
    return this.#word(this.#result);
  }

  /** @param {number} model */
  lengths(model) {
    const count = this.exports.tsm_row_count(model);
    const address = this.allocate(8 * count, "the lengths");
    try {
      this.check(this.exports.tsm_row_lengths(model, address, count));
      return places(address, count, 8).map((at) => Number(this.view.getBigInt64(at, true)));
    } finally {
      this.exports.tsm_free(address);
    }
  }

  /** @param {number} model */
  signatures(model) {
    return this.#list(this.exports.tsm_signatures, model, SIGNATURE_BYTES).map((address) => {
      const [name, inputs, outputs, inputCount, outputCount] = this.#words(address, 5);
      return {
        name: this.#text(name),
        nameAddress: name,
        inputs: this.#specs(places(inputs, inputCount, SPEC_BYTES)),
        outputs: this.#specs(places(outputs, outputCount, SPEC_BYTES)),
      };
    });
  }

  /** @param {number} model */
  stateSpecs(model) {
    return this.#specs(this.#list(this.exports.tsm_state_specs, model, SPEC_BYTES));
  }

  /**
   * @param {number} model
   * @returns {Record<string, string>}
   */
  metadata(model) {
    const entries = this.#list(this.exports.tsm_metadata, model, ENTRY_BYTES);
    return Object.fromEntries(entries.map((at) => this.#words(at, 2).map((a) => this.#text(a))));
  }

  /**
   * Copies tensors in, has `work` fill in others, and copies those out.
   * @param {readonly TensorSpec[]} inputSpecs
   * @param {Tensor[]} inputs
   * @param {readonly TensorSpec[]} outputSpecs
   * @param {(inputs: number, outputs: number) => number} work Gives a status.
   * @returns {Record<string, Tensor>}
   */
  exchange(inputSpecs, inputs, outputSpecs, work) {
    const headBytes = TENSOR_BYTES * (inputs.length + outputSpecs.length);
    const sizes = inputs.map(({ data, shape }) => padded(data.byteLength + 8 * shape.length));
    const total = sizes.reduce((a, b) => a + b, padded(headBytes));
    const block = this.allocate(total, "the inputs");
    const outputs = block + TENSOR_BYTES * inputs.length;
    try {
      this.write(block, new Uint8Array(headBytes));
      let free = block + padded(headBytes);
      inputs.forEach((input, n) => {
        this.#putTensor(block + TENSOR_BYTES * n, inputSpecs[n], input, free, sizes[n]);
        free += sizes[n];
      });
      this.check(work(block, outputs));
      const results = places(outputs, outputSpecs.length, TENSOR_BYTES);
      return Object.fromEntries(outputSpecs.map((s, n) => [s.name, this.#tensor(results[n], s)]));
    } finally {
      this.exports.tsm_release(outputs, outputSpecs.length);
      this.exports.tsm_free(block);
    }
  }

  /**
   * The data goes at the start of the room, and the shape at its end.
   * @param {number} address
   * @param {TensorSpec} spec
   * @param {Tensor} tensor
   * @param {number} room
   * @param {number} roomBytes
   */
  #putTensor(address, spec, { data, shape }, room, roomBytes) {
    const { view } = this;
    const sizes = room + roomBytes - 8 * shape.length;
    for (const [axis, size] of shape.entries())
      view.setBigInt64(sizes + 8 * axis, BigInt(size), true);
    const words = [this.#dtypes.get(spec.dtype) ?? 0, shape.length, sizes, room];
    for (const [n, word] of words.entries()) view.setUint32(address + 4 * n, word, true);
    this.write(room, data);
  }

  /**
   * @param {number} address
   * @param {TensorSpec} spec
   * @returns {Tensor}
   */
  #tensor(address, spec) {
    const [, rank, sizes, data] = this.#words(address, 4);
    const { array } = KINDS[spec.dtype];
    const shape = this.#shape(sizes, rank);
    const length = shape.reduce((a, b) => a * b, 1);
    return { data: new array(this.#memory.buffer, data, length).slice(), shape };
  }

  /**
   * @param {number[]} addresses
   * @returns {readonly TensorSpec[]}
   */
  #specs(addresses) {
    const specs = addresses.map((address) => {
      const [name, code, rank, sizes, axisNames] = this.#words(address, 5);
      const dtype = /** @type {Dtype} */ (this.#text(this.exports.tsm_dtype_name(code)));
      const names = this.#words(axisNames, rank).map((at) => (at ? this.#text(at) : null));
      const shape = this.#shape(sizes, rank).map((size, axis) => (size < 0 ? names[axis] : size));
      this.#dtypes.set(dtype, code);
      return Object.freeze({ name: this.#text(name), dtype, shape: Object.freeze(shape) });
    });
    return Object.freeze(specs);
  }

  /**
   * The address of each structure in one of the model's lists.
   * @param {(model: number, count: number) => number} get
   * @param {number} model
   * @param {number} size
   */
  #list(get, model, size) {
    return places(get(model, this.#result) >>> 0, this.#word(this.#result), size);
  }

  /**
   * @param {number} address
   * @param {number} rank
   */
  #shape(address, rank) {
    return places(address, rank, 8).map((at) => Number(this.view.getBigInt64(at, true)));
  }

  /**
   * @param {number} address
   * @param {number} count
   */
  #words(address, count) {
    return places(address, count, 4).map((at) => this.#word(at));
  }

  /** @param {number} address */
  #word(address) {
    return this.view.getUint32(address, true);
  }

  /** @param {number} address */
  #text(address) {
    const bytes = new Uint8Array(this.view.buffer, address >>> 0);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return decoder.decode(bytes.slice(0, bytes.indexOf(0)));
  }
}

/**
 * @param {number} first
 * @param {number} count
 * @param {number} size
 */
function places(first, count, size) {
  const all = [];
  for (let n = 0; n < count; n++) all.push(first + n * size);
  return all;
}

/**
 * To whole cache lines.
 * @param {number} bytes
 */
function padded(bytes) {
  return Math.ceil(bytes / 64) * 64;
}
