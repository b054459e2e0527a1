// The message that says how a change went. It keeps clear of the controls, and above any dialog.

import { draw, focusKeeper, h } from "./dom.js";
import { button } from "./parts.js";

const PLACES = ["bottom", "top"].flatMap((edge) => ["centre", "left", "right"].map((side) => `${edge} ${side}`));
const region = document.getElementById("gpu-said");
const page = region.parentNode;
let fading;

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Moves it only if it is in the way, and never from under the pointer. */
export function placeToast() {
  // Whatever is outside a modal dialog is dimmed, and cannot be clicked.
  const host = [...page.querySelectorAll("dialog[open]")].at(-1) ?? page;
  if (region.parentNode !== host) host.append(region);
  if (!region.firstChild || region.matches(":hover")) return;
  const controls = [...host.querySelectorAll(".btn, input, select")].filter((one) => !region.contains(one));
  const boxes = [...controls, ...(host === page ? [] : [host])].map((one) => one.getBoundingClientRect());
  const coveredAt = (place) => {
    region.dataset.place = place;
    const own = region.getBoundingClientRect();
    return boxes.filter((box) => overlap(box, own)).length;
  };
  const places = [region.dataset.place ?? PLACES[0], ...PLACES];
  const covered = places.map(coveredAt);
  region.dataset.place = places[covered.indexOf(Math.min(...covered))];
}

/** Only good news fades by itself. With no text, it takes back what was said. `undo` gets a button. */
export function say(text, tone = "success", undo = null) {
  const refocus = focusKeeper();
  const close = () => (draw(region), refocus());
  const message = h(
    "p.alert",
    { class: `alert-${tone}` },
    h("span", text),
    undo && button("Undo", null, () => (close(), undo())),
    h("button.btn-close", { type: "button", "aria-label": "Dismiss", onclick: close }),
  );
  if (!region.firstChild) delete region.dataset.place;
  draw(region, text && message);
  placeToast();
  clearTimeout(fading);
  const fade = () => (region.matches(":hover, :focus-within") ? (fading = setTimeout(fade, 1000)) : draw(region));
  if (tone === "success") fading = setTimeout(fade, undo ? 30000 : 8000);
}

for (const type of ["scroll", "resize", "gpu-drawn"]) addEventListener(type, placeToast, { passive: true });
