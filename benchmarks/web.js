/** One engine's side of web.py: it loads a model, and times its calls. */

const ENGINES = {
  async tensmith({ module, threads }, inputs) {
    const model = await (await import(module)).load({ threads });
    if (model.threads !== threads) throw new Error(`it got ${model.threads} threads`);
    return async () => (await model.run(inputs)).output.data;
  },

  async onnxruntime({ module, threads, files }, inputs) {
    const ort = await import(module);
    ort.env.wasm.numThreads = threads;
    const read = async ([path, url]) => ({ path, data: await (await fetch(url)).arrayBuffer() });
    const [source, ...externalData] = await Promise.all(files.map(read));
    const session = await ort.InferenceSession.create(source.data, { externalData });
    const feed = {};
    for (const [name, { data, shape }] of Object.entries(inputs)) {
      feed[name] = new ort.Tensor(data, shape);
    }
    return async () => (await session.run(feed)).output.data;
  },
};

let call;

export async function start(engine, options, inputs) {
  const begun = performance.now();
  call = await ENGINES[engine](options, inputs);
  const output = await call();
  return { output, firstMs: performance.now() - begun };
}

export async function time(seconds) {
  const times = [];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    const begun = performance.now();
    await call();
    times.push(performance.now() - begun);
  }
  return times;
}
