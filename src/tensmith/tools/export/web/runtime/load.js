/** Fetches a model's code and weights, and starts its threads. */

/** @import { LoadOptions } from "./api.d.ts" */

import { Core, instantiate } from "./core.js";
import { LoadError } from "./errors.js";
import { canShareMemory, chunksOf, cpuCount, startWorker } from "./host.js";
import { Model } from "./model.js";

const ALL_PAGES = 1 << 16;
const STACK_BYTES = 1 << 20;
const USUAL_THREADS = 8;
const MOST_THREADS = 256;

// A module whose one function is `unreachable; f32x4.relaxed_madd; drop`.
const RELAXED_SIMD = new Uint8Array([
  ...[0, 97, 115, 109, 1, 0, 0, 0, 1, 4, 1, 96, 0, 0, 3, 2, 1, 0],
  ...[10, 9, 1, 7, 0, 0, 253, 133, 2, 26, 11],
]);

/**
 * @typedef {object} Files
 * @property {string} name
 * @property {URL} code
 * @property {URL} [relaxedCode]
 * @property {URL} weights
 * @property {number} pages The memory that the code starts with.
 */

/**
 * @param {Files} files
 * @param {LoadOptions} [options]
 */
export async function loadModel(files, options = {}) {
  try {
    return await start(files, options);
  } catch (error) {
    options.signal?.throwIfAborted();
    throw new LoadError(`cannot load ${files.name}: ${messageOf(error)}`, { cause: error });
  }
}

/**
 * @param {Files} files
 * @param {LoadOptions} options
 */
async function start(files, { threads = Math.min(cpuCount(), USUAL_THREADS), ...options }) {
  if (!Number.isInteger(threads) || threads < 1) {
    throw new Error(`threads must be a positive integer, got ${threads}`);
  }
  const relaxedCode = WebAssembly.validate(RELAXED_SIMD) ? files.relaxedCode : undefined;
  const code = relaxedCode ?? files.code;
  const module = await about(code, compile(code, options.signal));
  const memory = new WebAssembly.Memory({ initial: files.pages, maximum: ALL_PAGES, shared: true });
  const core = new Core(await instantiate(module, memory), memory);
  const total = core.exports.tsm_web_weight_bytes() >>> 0;
  const weights = core.allocate(total, "the weights");
  const helpers = canShareMemory ? Math.min(threads, MOST_THREADS) - 1 : 0;
  const starting = startWorkers(helpers, core, module, memory);
  try {
    const source = options.weights ?? files.weights;
    await about(source, readWeights(core, source, weights, total, options));
    const workers = await starting;
    const { tsm_web_load } = core.exports;
    const address = core.model((result) => tsm_web_load(weights, 1 + workers.length, result));
    return new Model({ core, workers, relaxedSimd: Boolean(relaxedCode), open: 0 }, address);
  } catch (error) {
    for (const worker of await starting) worker.terminate();
    throw error;
  }
}

/**
 * @param {URL} code
 * @param {AbortSignal} [signal]
 */
async function compile(code, signal) {
  const chunks = [];
  for await (const chunk of chunksOf(code, signal)) chunks.push(chunk.slice());
  return WebAssembly.compile(await new Blob(chunks).arrayBuffer());
}

/**
 * They go straight to where kernels read them.
 * @param {Core} core
 * @param {NonNullable<LoadOptions["weights"]>} source
 * @param {number} address
 * @param {number} total
 * @param {LoadOptions} options
 */
async function readWeights(core, source, address, total, { onProgress, signal }) {
  let loaded = 0;
  onProgress?.({ loaded, total });
  for await (const chunk of chunksOf(source, signal)) {
    signal?.throwIfAborted();
    if (loaded + chunk.byteLength > total) throw new Error(`expected ${total} bytes, got more`);
    core.write(address + loaded, chunk);
    loaded += chunk.byteLength;
    onProgress?.({ loaded, total });
  }
  if (loaded < total) throw new Error(`expected ${total} bytes, got ${loaded}`);
  if (!core.exports.tsm_web_owns_weights(address)) {
    throw new Error("the checksum differs, so they are damaged or come from another export");
  }
}

/**
 * Gives those that started. The model does without the others.
 * @param {number} count
 * @param {Core} core
 * @param {WebAssembly.Module} module
 * @param {WebAssembly.Memory} memory
 */
function startWorkers(count, core, module, memory) {
  // A worker that is still starting could miss that the memory grows, so all growing comes first.
  const bytes = STACK_BYTES + core.exports.__tls_size.value;
  const stacks = Array.from({ length: count }, () => core.allocate(bytes, "a thread"));
  const attempts = stacks.map((stack) => startWorker({ module, memory, top: stack + STACK_BYTES }));
  return Promise.allSettled(attempts).then((outcomes) =>
    outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : [])),
  );
}

/**
 * Names the file in an error.
 * @template T
 * @param {NonNullable<LoadOptions["weights"]>} source
 * @param {Promise<T>} work
 */
async function about(source, work) {
  try {
    return await work;
  } catch (error) {
    const isPlace = typeof source === "string" || source instanceof URL;
    throw new Error(`${isPlace ? source : "the weights"}: ${messageOf(error)}`, { cause: error });
  }
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
