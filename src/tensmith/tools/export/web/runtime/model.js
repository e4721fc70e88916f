/** @import * as api from "./api.d.ts" */
/** @import { Core } from "./core.js" */

import { InputError, LoadError, quoted, RunError } from "./errors.js";
import { bind } from "./inputs.js";

/**
 * What a model and its clones share.
 * @typedef {object} Shared
 * @property {Core} core
 * @property {{ terminate(): unknown }[]} workers
 * @property {boolean} relaxedSimd
 * @property {number} open How many of them are.
 *
 * @typedef {{ shared: Shared, address: number }} Handle
 */

/** @param {Handle} handle */
function release({ shared, address }) {
  shared.core.exports.tsm_close(address);
  shared.open -= 1;
  if (!shared.open) for (const worker of shared.workers) worker.terminate();
}

const forgotten = new FinalizationRegistry(release);

/**
 * @implements {api.Model}
 * @implements {api.EntryPoint}
 */
export class Model {
  /** @type {Handle | undefined} */
  #handle;
  #main;

  /**
   * @param {Shared} shared
   * @param {number} address Of its tsm_model.
   */
  constructor(shared, address) {
    this.#handle = { shared, address };
    shared.open += 1;
    forgotten.register(this, this.#handle, this);
    const entries = shared.core.signatures(address).map(({ name, nameAddress, ...specs }) => {
      /** @type {api.EntryPoint} */
      const entry = { ...specs, run: async (inputs) => this.#call(nameAddress, entry, inputs) };
      return /** @type {const} */ ([name, Object.freeze(entry)]);
    });
    this.functions = Object.freeze(Object.fromEntries(entries));
    this.#main = entries.length === 1 ? entries[0][1] : this.functions.main;
    this.metadata = Object.freeze(shared.core.metadata(address));
    this.threads = 1 + shared.workers.length;
    this.relaxedSimd = shared.relaxedSimd;
  }

  get inputs() {
    return this.#mainEntry().inputs;
  }

  get outputs() {
    return this.#mainEntry().outputs;
  }

  /** @param {Record<string, api.Input>} inputs */
  async run(inputs) {
    return this.#mainEntry().run(inputs);
  }

  get length() {
    return Math.max(...this.lengths);
  }

  get lengths() {
    const { core, address } = this.#open();
    return core.lengths(address);
  }

  /**
   * @param {number} length
   * @param {{ row?: number }} [options]
   */
  truncate(length, { row } = {}) {
    const { core, address } = this.#open();
    const kept = integer("length", length);
    if (row === undefined) core.check(core.exports.tsm_truncate(address, kept));
    else core.check(core.exports.tsm_truncate_row(address, integer("row", row), kept));
  }

  /** @param {{ row?: number }} [options] */
  reset({ row } = {}) {
    const { core, address } = this.#open();
    if (row === undefined) core.check(core.exports.tsm_reset(address));
    else core.check(core.exports.tsm_reset_row(address, integer("row", row)));
  }

  clone() {
    const { shared, core, address } = this.#open();
    const clone = core.model((result) => core.exports.tsm_clone(address, result));
    return /** @type {this} */ (new Model(shared, clone));
  }

  saveState() {
    const { core, address } = this.#open();
    const specs = core.stateSpecs(address);
    const save = core.exports.tsm_save_state;
    return core.exchange([], [], specs, (_, tensors) => save(address, tensors, specs.length));
  }

  /** @param {Record<string, api.Input>} state */
  loadState(state) {
    const { core, address } = this.#open();
    const specs = core.stateSpecs(address);
    const restore = core.exports.tsm_restore_state;
    try {
      core.exchange(specs, bind(specs, state), [], (at) => restore(address, at, specs.length));
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      throw new LoadError(`cannot load the state: ${error.message}`);
    }
  }

  close() {
    if (this.#handle) release(this.#handle);
    forgotten.unregister(this);
    this.#handle = undefined;
  }

  /**
   * @param {number} name Its address.
   * @param {api.EntryPoint} entry
   * @param {Record<string, api.Input>} given
   */
  #call(name, { inputs, outputs }, given = {}) {
    const tensors = bind(inputs, given);
    const { core, address } = this.#open();
    return core.exchange(inputs, tensors, outputs, (from, to) =>
      core.exports.tsm_call(address, name, from, inputs.length, to, outputs.length),
    );
  }

  #open() {
    if (!this.#handle) throw new RunError("the model is closed");
    return { ...this.#handle, core: this.#handle.shared.core };
  }

  #mainEntry() {
    if (this.#main) return this.#main;
    const names = quoted(...Object.keys(this.functions)) || "it has none";
    throw new InputError(`the model has no main entry point; use model.functions[name]: ${names}`);
  }
}

/**
 * @param {string} name
 * @param {number} number
 */
function integer(name, number) {
  if (Number.isSafeInteger(number)) return BigInt(number);
  throw new InputError(`the ${name} must be an integer, got ${number}`);
}
