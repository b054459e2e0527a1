// Hours held, drawn as used, idle and not measured: in a bar for a row, or in columns over time.

import { h } from "./dom.js";
import { hours, number } from "./words.js";

const LAYERS = [
  ["is-busy", "Used", (row) => row.used_hours],
  ["is-idle", "Held but idle", (row) => row.measured_hours - row.used_hours],
  ["is-unmeasured", "Held, not measured", (row) => row.gpu_hours - row.measured_hours],
];

export const used = (row) => (row.measured_hours ? hours(row.used_hours) : row.gpu_hours ? "unknown" : "0");
export const legend = () => LAYERS.map(([kind, text]) => h("span.gpu-state", h(`i.gpu-cell.${kind}`), text));

export function stack(row, most, side) {
  const layer = ([kind, , value]) =>
    value(row) > 0 && h("span", { key: kind, class: kind, style: `flex-grow:${value(row) / row.gpu_hours}` });
  return h(
    "span.gpu-stack",
    { "aria-hidden": "true", style: `${side}:${(100 * row.gpu_hours) / most}%` },
    LAYERS.map(layer),
  );
}

function gridLines(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((n) => n * unit).find((size) => size >= most / 4);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
}

/** Each column has a row's hours, a `label`, and a shorter `tick`. */
export function chart(columns) {
  const lines = gridLines(Math.max(0.04, ...columns.map((column) => column.gpu_hours)));
  const top = lines.at(-1);
  const every = Math.ceil(columns.length / 7);
  const column = (item, index) => {
    const step = (columns.length - 1 - index) / every;
    return h(
      ".gpu-column",
      { title: `${item.label}: ${hours(item.gpu_hours)} held, ${used(item)} used` },
      stack(item, top, "height"),
      Number.isInteger(step) && h("span.gpu-tick", { class: step % 2 ? "is-minor" : "" }, item.tick),
    );
  };
  return h(
    ".gpu-chart",
    { role: "img", "aria-label": "GPU-hours held and used over time. The table below has the figures." },
    lines.map((value) =>
      h(".gpu-gridline", { style: `bottom:${(100 * value) / top}%` }, h("span", number(value))),
    ),
    columns.map(column),
  );
}
