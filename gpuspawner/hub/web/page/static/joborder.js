// What the job form holds, as an order for the API. Values are written as `gpuspawner run` takes them.

const NUMBERS = ["gpus", "nodes", "cpus", "max_running", "retries"];
// A comma in brackets, or after a backslash, is part of its value.
const VALUE = /(?:\\,|\[(?:[^\][]|\[[^\][]*\])*\]|\([^()]*\)|\{[^{}]*\}|[^,])*,/g;

/** Lines of NAME=TEXT. A mistake names its line by number, since a variable's value may be a secret. */
function pairs(text, what, example) {
  const found = new Map();
  for (const [index, line] of text.split(/\r?\n/).entries()) {
    if (!line.trim()) continue;
    const [, name, value] = line.match(/^\s*([^=\s]+)\s*=(.*)$/) ?? [];
    if (!name)
      throw new Error(`Line ${index + 1} of the ${what} is not NAME=VALUE; write one such as ${example}.`);
    if (found.has(name)) throw new Error(`The ${what} have ${name} twice; keep one line for it.`);
    found.set(name, value);
  }
  return [...found];
}

export function eachOf(text) {
  const split = ([key, list]) => {
    const values = `${list},`.match(VALUE).map((value) => value.slice(0, -1).trim().replaceAll("\\,", ","));
    if (!values.every(Boolean))
      throw new Error(`A value of ${key} is empty; remove the spare comma, or give one.`);
    return [key, values];
  };
  return Object.fromEntries(pairs(text, "sweep's values", "lr=0.1,0.01").map(split));
}

/** Throws an error whose message is for the user. */
export function orderOf(form) {
  const order = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
  for (const [name, value] of Object.entries(order)) {
    if (NUMBERS.includes(name)) order[name] = Number(value);
    else if (name === "each") order.each = eachOf(value);
    else if (name === "env") order.env = Object.fromEntries(pairs(value, "variables", "SEED=1"));
    else if (name.startsWith("after")) order[name] = value.split(/[\s,]+/).filter(Boolean);
    else order[name] = value.trim();
  }
  for (const name of ["preemptible", "requeue", "live"]) order[name] = name in order;
  return order;
}
