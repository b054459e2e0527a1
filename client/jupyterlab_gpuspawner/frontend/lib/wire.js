// Kernel messages as Jupyter Server's websocket carries them. JupyterLab 4.0 does not export its own codec.

const V1 = "v1.kernel.websocket.jupyter.org";
const PARTS = ["channel", "header", "parent_header", "metadata", "content"];

// Gives a function from a part's name to its value, so that a large output is not parsed for its header.
export function read(data, protocol) {
  const text = (start, end) => new TextDecoder().decode(new Uint8Array(data, start, end - start));
  if (protocol === V1) {
    const offset = (index) => Number(new DataView(data).getBigUint64(8 * (index + 1), true));
    return (name) => {
      const index = PARTS.indexOf(name);
      const part = text(offset(index), offset(index + 1));
      return index ? JSON.parse(part) : part;
    };
  }
  const word = (index) => new DataView(data).getUint32(4 * index);
  const json = typeof data === "string" ? data : text(word(1), word(0) > 1 ? word(2) : data.byteLength);
  const message = JSON.parse(json);
  return (name) => message[name];
}

export function write(message, protocol) {
  if (protocol !== V1) return JSON.stringify(message);
  const texts = PARTS.map((name, index) => (index ? JSON.stringify(message[name]) : message[name]));
  const parts = texts.map((text) => new TextEncoder().encode(text));
  const offsets = [8 * (parts.length + 2)];
  for (const part of parts) offsets.push(offsets.at(-1) + part.length);
  const bytes = new Uint8Array(offsets.at(-1));
  const view = new DataView(bytes.buffer);
  [offsets.length, ...offsets].forEach((value, index) => view.setBigUint64(8 * index, BigInt(value), true));
  parts.forEach((part, index) => bytes.set(part, offsets[index]));
  return bytes.buffer;
}
