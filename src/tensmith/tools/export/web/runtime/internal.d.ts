/** What the module exports: `tensmith.h`, and `core/web.h`. Pointers are numbers. */

import type { TypedArray } from "./api.d.ts";

export interface Exports {
  __stack_pointer: WebAssembly.Global;
  __tls_size: WebAssembly.Global;
  __wasm_init_tls(memory: number): void;
  tsm_allocate(size: number, kind: number): number;
  tsm_free(memory: number): void;
  tsm_serve_thread(): void;
  tsm_web_weight_bytes(): number;
  tsm_web_owns_weights(weights: number): number;
  tsm_web_load(weights: number, threads: number, model: number): number;
  tsm_last_error(): number;
  tsm_dtype_name(dtype: number): number;
  tsm_call(model: number, name: number, ...inputsAndOutputs: number[]): number;
  tsm_release(tensors: number, count: number): void;
  tsm_close(model: number): void;
  tsm_signatures(model: number, count: number): number;
  tsm_metadata(model: number, count: number): number;
  tsm_state_specs(model: number, count: number): number;
  tsm_reset(model: number): number;
  tsm_clone(model: number, clone: number): number;
  tsm_truncate(model: number, length: bigint): number;
  tsm_row_count(model: number): number;
  tsm_row_lengths(model: number, lengths: number, count: number): number;
  tsm_truncate_row(model: number, row: bigint, length: bigint): number;
  tsm_reset_row(model: number, row: bigint): number;
  tsm_save_state(model: number, tensors: number, count: number): number;
  tsm_restore_state(model: number, tensors: number, count: number): number;
}

export interface ArrayType {
  new (length: number): TypedArray;
  new (buffer: ArrayBufferLike, offset: number, length: number): TypedArray;
  readonly name: string;
}

/** What a worker needs to run one of the model's threads. */
export interface Assignment {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** The stack lies below this address, and the thread's own variables from it on. */
  top: number;
}
