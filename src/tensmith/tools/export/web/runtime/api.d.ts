/** What every exported model has. The declarations beside its own module give the names. */

/** The array that holds each type. Floats of 16 bits are held as their bits. */
interface Arrays {
  bool: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array | Uint8ClampedArray;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
}

export type Dtype = keyof Arrays;
export type TypedArray = Arrays[Dtype];

/** `data` holds the elements in row-major order. */
export interface Tensor<Type extends Dtype = Dtype> {
  data: Arrays[Type];
  shape: number[];
}

/** A plain array is converted, if the type holds its values. */
export interface Input<Type extends Dtype = Dtype> {
  data: Arrays[Type] | readonly (number | bigint | boolean)[];
  shape: readonly number[];
}

export interface TensorSpec {
  readonly name: string;
  readonly dtype: Dtype;
  /** A dynamic axis has a name, or else is null. Axes of equal name have equal sizes. */
  readonly shape: readonly (number | string | null)[];
}

export interface EntryPoint<Inputs = Record<string, Input>, Outputs = Record<string, Tensor>> {
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  /** The calling thread does its share of the work. The outputs are the caller's to keep. */
  run(inputs: Inputs): Promise<Outputs>;
}

/** What a model has beside its main entry point. */
export interface Model<Functions = Record<string, EntryPoint>> {
  readonly functions: Readonly<Functions>;
  /** The source model's own. */
  readonly metadata: Readonly<Record<string, string>>;
  /** How many threads work on a call. It is 1 in a page that is not cross-origin isolated. */
  readonly threads: number;
  /** Whether it runs the code that uses relaxed SIMD. */
  readonly relaxedSimd: boolean;
  /** How far the state has grown, such as the tokens in a cache. */
  readonly length: number;
  /** The length of each row. A model that was compiled without `rows` has one. */
  readonly lengths: readonly number[];
  /** Forgets all but the first `length` positions of what grows, in one row or in each. */
  truncate(length: number, options?: { row?: number }): void;
  /** Puts the state, or one row, back to what it was at load. */
  reset(options?: { row?: number }): void;
  /** Another model with the same code, weights and threads, and its own copy of the state. */
  clone(): this;
  /** A copy of the state, by name. */
  saveState(): Record<string, Tensor>;
  /** Takes what `saveState` gave, or throws and keeps the state as it was. */
  loadState(state: Record<string, Input>): void;
  /** Releases its memory and threads. Clones stay open. */
  close(): void;
}

export interface LoadOptions {
  /** How many threads work on a call, the caller's included. By default, one a CPU, up to 8. */
  threads?: number;
  /** Called as the weights arrive. Both numbers are bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** The weights, or where they are, if they are not beside the module. */
  weights?: string | URL | Response | ArrayBuffer | Uint8Array;
  /** Cancels the load. */
  signal?: AbortSignal;
}

export declare class TensmithError extends Error {}
/** The code or the weights cannot be had or used, or a saved state does not fit. */
export declare class LoadError extends TensmithError {}
/** The arguments do not fit the model. */
export declare class InputError extends TensmithError {}
/** The work failed, memory ran out, or the model is closed. */
export declare class RunError extends TensmithError {}
