// The runs of a sweep that has been opened. The hub is asked only for those that are shown.

import { h } from "./dom.js";
import { read } from "./hub.js";
import { openJob, outputButton } from "./jobdialog.js";
import { actionsFor, factsOf, statePill, usageOf } from "./jobparts.js";
import { RUN_STATES, capital, labelOf, standingText, timeText, valuesText } from "./jobwords.js";
import { button, detail, quiet, table } from "./parts.js";
import { count, number } from "./words.js";

const PAGE = 10;
const MOST_COLUMNS = 5;

function runsTable(sweep, runs) {
  const differing = Object.keys(sweep.each).filter((key) => sweep.each[key].length > 1);
  const values =
    differing.length > MOST_COLUMNS
      ? [["Values", (run) => h("code", valuesText(run, differing))]]
      : differing.map((key) => [key, (run) => h("code", String(run.values[key]))]);
  const isPlain = (run) => run.state === "succeeded" || run.code === "earlier_runs_first";
  const columns = [
    ["Run", (run) => h("button.gpu-opener", { type: "button", onclick: () => openJob(run) }, run.id)],
    ...values,
    [
      "State",
      (run) => [
        statePill(run),
        run.attempt > 1 && ` attempt ${run.attempt}`,
        !isPlain(run) && detail(standingText(run)),
      ],
      "gpu-wide",
    ],
    runs.some((run) => run.usage) && ["GPU use", usageOf],
    ["Time", (run) => run.started && timeText(run)],
    ["", (run) => h(".gpu-buttons", outputButton(run), actionsFor(run))],
  ];
  return table(columns, runs, (run) => run.id);
}

/** `reload()` is to call `load` and then `view` again. */
export function openSweep(id, reload) {
  let [state, offset] = ["", 0];
  let runs;
  const go = (newState, newOffset) => (([state, offset] = [newState, newOffset]), reload());
  const total = (sweep) => (state ? sweep.counts[state] : sweep.total);

  async function load(sweep) {
    // Runs leave a state while it is being looked at.
    if (!total(sweep)) state = "";
    offset = Math.min(offset, Math.floor((total(sweep) - 1) / PAGE) * PAGE);
    const asked = [state, offset].join();
    const answer = await read(`jobs/${id}`, { offset, limit: PAGE, ...(state && { state }) });
    if (asked === [state, offset].join()) runs = answer.runs;
  }

  function view(sweep) {
    const chip = (value, label, amount) =>
      h(
        "button.gpu-chip",
        { type: "button", key: value, "aria-pressed": String(state === value), onclick: () => go(value, 0) },
        `${label} ${number(amount)}`,
      );
    const states = RUN_STATES.filter((each) => sweep.counts[each]);
    const [all, last] = [total(sweep), Math.min(total(sweep), offset + PAGE)];
    return h(
      "section",
      { "aria-label": `Runs of ${labelOf(sweep)}` },
      factsOf(sweep),
      h(
        ".gpu-chips",
        chip("", "All", sweep.total),
        states.map((each) => chip(each, capital(each), sweep.counts[each])),
      ),
      runs ? runsTable(sweep, runs) : quiet("Loading…"),
      all > PAGE &&
        h(
          "p.gpu-more.gpu-quiet",
          { key: "pages" },
          `${number(offset + 1)} to ${number(last)} of ${count(all, "run")}`,
          offset > 0 && button("Previous", "Previous runs", () => go(state, offset - PAGE)),
          last < all && button("Next", "Next runs", () => go(state, offset + PAGE)),
          last + PAGE < all && button("Last", "Last runs", () => go(state, all - 1 - ((all - 1) % PAGE))),
        ),
    );
  }

  return { load, view };
}
