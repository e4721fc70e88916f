/** Runs one thread of a model's pool, until the model is closed. */

import { instantiate } from "./core.js";
import { parentPort } from "./host.js";

const port = parentPort();

/** @param {MessageEvent<import("./internal.d.ts").Assignment>} event */
port.onmessage = async ({ data: { module, memory, top } }) => {
  const exports = await instantiate(module, memory).catch(() => undefined);
  port.postMessage(Boolean(exports));
  if (!exports) return;
  exports.__stack_pointer.value = top;
  exports.__wasm_init_tls(top);
  exports.tsm_serve_thread();
};
