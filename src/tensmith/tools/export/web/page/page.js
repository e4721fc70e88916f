/** Fills `index.html`: shows each entry point's signature, calls it, and gives the time. */

/** @import { EntryPoint, LoadOptions, Model } from "../runtime/api.d.ts" */

import { describe } from "../runtime/inputs.js";
import { glimpse, madeUp, usualSizes } from "./samples.js";

const TIMING_MS = 1000;
const READING_MS = 10;

/** @param {(options: LoadOptions) => Promise<Model>} load */
export async function show(load) {
  const [status, bar, main] = ["#status", "progress", "main"].map(find);
  status.textContent = "Loading…";
  try {
    const start = performance.now();
    let bytes = 0;
    const model = await load({
      onProgress({ loaded, total }) {
        Object.assign(bar, { hidden: false, max: total, value: loaded });
        bytes = total;
      },
    });
    status.textContent = [
      `${byteSize(bytes)} of weights, loaded in ${duration(performance.now() - start)}`,
      model.relaxedSimd ? "relaxed SIMD" : "SIMD",
      model.threads === 1 ? "1 thread" : `${model.threads} threads`,
    ].join(" · ");
    if (!crossOriginIsolated) status.append(", since the page is not cross-origin isolated");
    const cards = Object.entries(model.functions).map(([name, entry]) => card(model, name, entry));
    main.append(...cards);
    if (Object.keys(model.metadata).length) main.append(metadataCard(model));
    cards[0]?.querySelector("form")?.requestSubmit();
  } catch (error) {
    status.replaceChildren(complaint(error));
  }
  bar.hidden = true;
}

/**
 * @param {Model} model
 * @param {string} name
 * @param {EntryPoint} entry
 */
function card(model, name, entry) {
  const sizes = usualSizes(entry.inputs);
  const fields = [...sizes].map(([label, size]) => {
    const field = element("input", { type: "number", min: "0", value: `${size}`, required: true });
    field.oninput = () => sizes.set(label, field.valueAsNumber);
    return element("label", {}, label, field);
  });
  const values = entry.outputs.map(() => element("div", { className: "values" }));
  const rows = [
    ...entry.inputs.map((spec) => row("input", spec.name, describe(spec))),
    ...entry.outputs.map((spec, n) => row("output", spec.name, [describe(spec), values[n]])),
  ];
  const [button, result] = [element("button", {}, "Run"), element("output", {})];
  const form = element("form", {}, button, ...fields, result);
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    result.replaceChildren("Running…");
    try {
      const { outputs, median, calls } = await time(model, entry, sizes);
      for (const [n, spec] of entry.outputs.entries()) {
        values[n].textContent = glimpse(spec, outputs[spec.name]);
      }
      const detail = calls > 1 ? `a call, over ${calls} calls` : "for one call";
      result.replaceChildren(
        element("strong", {}, duration(median)),
        ` ${detail} on made-up inputs`,
      );
    } catch (error) {
      result.replaceChildren(complaint(error));
    }
    button.disabled = false;
  };
  return element("section", {}, element("h2", {}, name), element("table", {}, ...rows), form);
}

/** @param {Model} model */
function metadataCard({ metadata }) {
  const rows = Object.entries(metadata).map(([key, value]) => row(key, value));
  return element(
    "section",
    { id: "metadata" },
    element("h2", {}, "Metadata"),
    element("table", {}, ...rows),
  );
}

/**
 * A page's clock is coarse, so each reading covers as many calls as fill some milliseconds.
 * @param {Model} model
 * @param {EntryPoint} entry
 * @param {Map<string, number>} sizes
 */
async function time(model, entry, sizes) {
  const inputs = Object.fromEntries(entry.inputs.map((spec) => [spec.name, madeUp(spec, sizes)]));
  const call = () => {
    model.reset(); // or a cache would fill up
    return entry.run(inputs);
  };
  await redraw();
  const outputs = await call(); // The first is slow, since the engine has yet to optimise the code.
  const end = performance.now() + TIMING_MS;
  const readings = [];
  let calls = 0;
  do {
    await redraw();
    const [start, before] = [performance.now(), calls];
    do {
      await call();
      calls += 1;
    } while (performance.now() < start + READING_MS);
    readings.push((performance.now() - start) / (calls - before));
  } while (performance.now() < end);
  readings.sort((a, b) => a - b);
  return { outputs, calls, median: readings[readings.length >> 1] };
}

/**
 * Text stays text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean>} properties
 * @param {(Node | string)[]} children
 */
function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/**
 * @param {string} heading
 * @param {(string | (Node | string)[])[]} cells
 */
function row(heading, ...cells) {
  const made = cells.map((cell) => element("td", {}, ...[cell].flat()));
  return element("tr", {}, element("th", { scope: "row" }, heading), ...made);
}

function redraw() {
  return new Promise((resume) => setTimeout(resume));
}

/** @param {string} selector */
function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {unknown} error */
function complaint(error) {
  return element("span", { className: "error" }, String(error));
}

/** @param {number} ms */
function duration(ms) {
  if (ms >= 1000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 1 ? `${Number((ms * 1000).toPrecision(3))} µs` : `${Number(ms.toPrecision(3))} ms`;
}

/** @param {number} bytes */
function byteSize(bytes) {
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
