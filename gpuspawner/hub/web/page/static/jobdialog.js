// One job in full, with its output as it comes.

import { dialog } from "./acting.js";
import { h, redraw } from "./dom.js";
import { read, send } from "./hub.js";
import { commandOf, factsOf, statePill } from "./jobparts.js";
import { capital, labelOf, nodesText, plainOutput, standingText, valuesText } from "./jobwords.js";
import { button, choice, heading, quiet } from "./parts.js";

const hasOutput = (job) => Boolean(job.started) || job.attempt > 1;

function execHint(job, rank) {
  const command = `gpuspawner jobs exec ${job.id}${rank ? ` --rank ${rank}` : ""}`;
  return [
    h("code.gpu-command", command),
    " opens a shell in it. For one command, add ",
    h("code", "-- nvidia-smi"),
    ".",
  ];
}

export function openJob(job) {
  let timer, output, trouble;
  let rank = job.failed_rank ?? 0;
  const box = dialog(capital(labelOf(job)), () => clearTimeout(timer));

  function ranks() {
    const name = (each) =>
      [`Rank ${each}`, job.node_names[each], each === job.failed_rank && "failed first"]
        .filter(Boolean)
        .join(" · ");
    const options = Array.from({ length: job.nodes }, (_, each) => [each, name(each)]);
    const change = (value) => (([rank, output] = [Number(value), undefined]), show(), load());
    return h(".gpu-aside", { key: "ranks" }, choice("Whose output", options, rank, change));
  }

  function show() {
    const log = box.querySelector("pre");
    const atEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const nothing = output === undefined ? "Loading…" : job.ended ? "It wrote nothing." : "Nothing yet.";
    const file = rank ? job.log.replace(/log$/, `rank${rank}.log`) : job.log;
    redraw(
      box,
      heading([`${capital(labelOf(job))} `, statePill(job)], () => box.close()),
      commandOf(job),
      factsOf(
        job,
        ["State", standingText(job)],
        ["Values", valuesText(job)],
        [job.nodes > 1 ? "Nodes" : "Node", nodesText(job)],
        ["Result", job.notebook],
        ["Look inside", job.state === "running" && execHint(job, rank)],
      ),
      hasOutput(job) && [
        job.nodes > 1 && ranks(),
        h("pre.gpu-log", { tabindex: 0, "aria-label": "Output" }, output || nothing),
      ],
      quiet(trouble ?? (hasOutput(job) && `This is the end of its output; all of it is in ${file}.`)),
    );
    if (atEnd) box.querySelector("pre")?.scrollTo(0, 1e9);
  }

  async function load() {
    clearTimeout(timer);
    const asked = rank;
    try {
      if (!document.hidden) {
        // The job first, so that the output which follows its end is whole.
        job = await read(`jobs/${job.id}`);
        const answer = hasOutput(job) && (await send("GET", `jobs/${job.id}/log`, { rank: asked, live: 1 }));
        const text = answer ? await answer.text() : "";
        if (asked === rank) output = plainOutput(text);
      }
      trouble = null;
    } catch (error) {
      trouble = error.message;
    }
    if (!box.open || asked !== rank) return;
    show();
    clearTimeout(timer);
    if (!job.ended || trouble || document.hidden) timer = setTimeout(load, 2000);
  }

  show();
  box.showModal();
  load();
}

export const outputButton = (job) =>
  hasOutput(job) && button("Output", `Output of ${labelOf(job)}`, () => openJob(job));
