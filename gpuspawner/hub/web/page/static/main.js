// Starts the view that the page names. The viewer's own stop warnings show above every one.

import { keepButton } from "./acting.js";
import { h, redraw } from "./dom.js";
import { follow, read } from "./hub.js";
import { count, localTimes, noun } from "./words.js";

function warning(row) {
  const text = localTimes(row.warning)
    .replace(/^This server/, () => `Your ${noun(row)}`)
    .replace("choose Keep it on the hub's GPU page", "keep it");
  const left =
    row.can_keep && row.keeps_left != null && h("span.small", `${count(row.keeps_left, "extension")} left`);
  return h(
    ".alert.alert-warning.gpu-warning",
    { key: row.id, role: "alert" },
    h("span", text),
    row.can_keep && h(".gpu-buttons", left, keepButton(row)),
  );
}

const root = document.getElementById("gpu-view");
const view = await import(`./${root.dataset.view}.js`);
const showOwn = view.start(root);

follow(
  () => read("mine"),
  (own) => {
    redraw(document.getElementById("gpu-warnings"), own.running.filter((row) => row.warning).map(warning));
    showOwn?.(own);
  },
  showOwn ? 3 : 30, // a warning alone comes minutes ahead, and JupyterLab asks no more often
);
