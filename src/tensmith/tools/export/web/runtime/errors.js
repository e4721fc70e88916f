export class TensmithError extends Error {
  name = "TensmithError";
}

export class LoadError extends TensmithError {
  name = "LoadError";
}

export class InputError extends TensmithError {
  name = "InputError";
}

export class RunError extends TensmithError {
  name = "RunError";
}

/**
 * Names as Python's messages show them.
 * @param {string[]} names
 */
export function quoted(...names) {
  return names.map(quote).join(", ");
}

/** @param {string} name */
function quote(name) {
  const text = JSON.stringify(name);
  if (name.includes("'") && !name.includes('"')) return text;
  return `'${text.slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`;
}
