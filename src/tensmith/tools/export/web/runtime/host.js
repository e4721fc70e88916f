/** What differs between Node and a browser. Bundlers see no import of Node's modules. */

/** @import { LoadOptions } from "./api.d.ts" */

const node = globalThis.process?.getBuiltinModule;
const CHUNK_BYTES = 1 << 20;

/** A page shares memory with its workers only if it is cross-origin isolated. */
export const canShareMemory = Boolean(node) || globalThis.crossOriginIsolated === true;

export function cpuCount() {
  return node ? node("node:os").availableParallelism() : navigator.hardwareConcurrency || 1;
}

/**
 * The bytes of a file, as they arrive.
 * @param {NonNullable<LoadOptions["weights"]>} source
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Uint8Array>}
 */
export async function* chunksOf(source, signal) {
  if (typeof source === "string" || source instanceof URL) {
    if (node && !/^(https?|blob|data):/.test(String(source))) {
      const file = String(source).startsWith("file:") ? new URL(source) : source;
      yield* node("node:fs").createReadStream(file, { highWaterMark: CHUNK_BYTES, signal });
    } else {
      yield* chunksOf(await fetch(source, { signal }));
    }
  } else if (source instanceof Response) {
    if (!source.ok) throw new Error(`the server answered ${source.status} ${source.statusText}`);
    yield* chunksIn(source.body ?? new Blob().stream());
  } else {
    yield ArrayBuffer.isView(source) ? source : new Uint8Array(source);
  }
}

/** @param {ReadableStream<Uint8Array>} stream */
async function* chunksIn(stream) {
  const reader = stream.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    await reader.cancel();
  }
}

/**
 * Starts `worker.js` on an assignment. Fails if it does not answer, as under a strict CSP.
 * @param {import("./internal.d.ts").Assignment} assignment
 * @returns {Promise<{ terminate(): unknown }>}
 */
export function startWorker(assignment) {
  return new Promise((resolve, reject) => {
    if (node) {
      const file = new URL("./worker.js", import.meta.url);
      const worker = new (node("node:worker_threads").Worker)(file, { execArgv: [] });
      worker.once("error", reject).once("message", () => {
        worker.unref(); // An open model does not keep the process alive.
        resolve(worker);
      });
      worker.postMessage(assignment);
    } else {
      const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
      worker.onmessage = ({ data }) => (data ? resolve(worker) : reject(worker.terminate()));
      worker.onerror = (event) => reject(event.preventDefault());
      worker.postMessage(assignment);
    }
  });
}

/** In a worker: the way to whoever started it. */
export function parentPort() {
  const port = node ? node("node:worker_threads").parentPort : globalThis;
  return /** @type {MessagePort} */ (/** @type {unknown} */ (port));
}
