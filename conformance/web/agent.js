/** Runs the functions that engines.py sends, and answers with their results. */

function encode(_, value) {
  if (typeof value === "bigint") return Number(value);
  if (!ArrayBuffer.isView(value)) return value;
  const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  let text = "";
  for (let n = 0; n < bytes.length; n += 4096)
    text += String.fromCharCode(...bytes.subarray(n, n + 4096));
  return { array: value.constructor.name, base64: btoa(text) };
}

function decode(_, value) {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length).map((_, n) => text.charCodeAt(n));
  return new globalThis[value.array](bytes.buffer);
}

export async function serve(url) {
  for (let answer = {}; ; ) {
    const response = await fetch(url, { method: "POST", body: JSON.stringify(answer, encode) });
    const task = JSON.parse(await response.text(), decode);
    if (!task) return;
    try {
      const { default: run } = await import(task.module);
      answer = { result: await run(...task.arguments) };
    } catch (error) {
      answer = { error: [error.name, error.message] };
    }
  }
}
