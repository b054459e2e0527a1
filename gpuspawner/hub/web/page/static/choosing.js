// Choosing several rows of a table, to act on them at once.

import { idOf, nameOf } from "./acting.js";
import { h } from "./dom.js";
import { number } from "./words.js";

const tick = (label, checked, onchange, more) =>
  h("input.form-check-input", { type: "checkbox", "aria-label": label, checked, onchange, ...more });

/** Returns a function of the rows that can be chosen just now, which gives their boxes and their toolbar. */
export function chooser(changed) {
  let ids = new Set();
  function set(rows, isChosen) {
    for (const row of rows) isChosen ? ids.add(idOf(row)) : ids.delete(idOf(row));
    changed();
  }
  return (rows) => {
    // A row that has gone, or that a search hides, is no longer chosen.
    const chosen = rows.filter((row) => ids.has(idOf(row)));
    ids = new Set(chosen.map(idOf));
    const able = new Set(rows);
    const isAll = chosen.length === rows.length;
    const all = tick(null, isAll, () => set(rows, !isAll), { indeterminate: chosen.length > 0 && !isAll });
    return {
      box: (row) =>
        able.has(row) &&
        tick(`Choose ${nameOf(row)}`, ids.has(idOf(row)), (event) => set([row], event.target.checked)),
      toolbar: (buttonsFor) =>
        rows.length > 0 &&
        h(
          ".gpu-chosen",
          h("label.gpu-check", all, rows.length > 1 ? `Choose all ${number(rows.length)}` : "Choose all"),
          chosen.length > 0 && h(".gpu-buttons", h("strong", `${number(chosen.length)} chosen`), buttonsFor(chosen)),
        ),
    };
  };
}
