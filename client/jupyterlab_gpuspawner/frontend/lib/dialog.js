// Questions, in the browser's own modal dialog. JupyterLab's closes on any button, and cannot show a refusal.
import { blocks, button, element } from "./dom.js";

let count = 0;

export function openDialog(heading, body, buttons) {
  const id = `gpuspawner-dialog-${++count}`;
  const dialog = element(
    "dialog",
    { className: "gpuspawner-dialog jp-ThemedContainer" },
    element("h2", { id }, heading),
    element("div", { className: "gpuspawner-body", id: `${id}-body` }, ...body),
    element("div", { className: "gpuspawner-buttons" }, ...buttons),
  );
  dialog.setAttribute("aria-labelledby", id);
  dialog.dataset.lmSuppressShortcuts = "true";
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// `choices` are [label, style, value]. Resolves to the chosen value, or to null for Cancel, which has the focus.
export function ask(heading, lines, choices) {
  const first = choices.length ? "Cancel" : "Close";
  return new Promise((resolve) => {
    const buttons = [[first, "reject", null], ...choices.filter(Boolean)].map(([label, style, value]) =>
      button(label, style, () => {
        resolve(value);
        dialog.close();
      }),
    );
    buttons[0].autofocus = true;
    const dialog = openDialog(heading, blocks(lines), buttons);
    dialog.setAttribute("aria-describedby", dialog.querySelector(".gpuspawner-body").id);
    dialog.addEventListener("close", () => resolve(null));
  });
}

export function tell(heading, sentence) {
  return ask(heading, [sentence], []);
}
