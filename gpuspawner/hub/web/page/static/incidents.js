// Nodes that were lost, and cards that have failed.

import { attempt, confirm } from "./acting.js";
import { h } from "./dom.js";
import { send } from "./hub.js";
import { button, section } from "./parts.js";
import { count, gpus, moment, whose } from "./words.js";

const HOW = {
  left: (when) => `left the cluster on ${when}.`,
  left_unseen: (when) => `left the cluster while the hub was down, before ${when}.`,
  failed: (when) => `went out of service on ${when}.`,
  failed_and_left: (when) => `went out of service on ${when}, and has since left the cluster.`,
};

const forget = (route, { id }) => send("DELETE", `${route}/${encodeURIComponent(id)}`);

function lostNode(loss) {
  const work = [
    ...loss.work.map((row) => (row.units ? `${whose(row)} (${gpus(row)})` : whose(row))),
    loss.others > 0 && `${count(loss.others, "server or job", "servers or jobs")} of other users`,
  ].filter(Boolean);
  // Work may have ended by itself while the hub was down, and an autoscaler then removed the node.
  const lead = loss.how === "left_unseen" ? "This work was last seen on it" : "This work was lost";
  const dismiss = () => attempt(() => forget("lost-nodes", loss), `Dismissed the loss of ${loss.node}.`);
  return h(
    ".alert.alert-danger.gpu-warning",
    { key: loss.id },
    h(
      "span",
      h("strong", loss.node),
      ` ${HOW[loss.how](moment(loss.at))} `,
      work.length ? `${lead}: ${work.join(", ")}.` : "No server or job was running on it.",
    ),
    button("Dismiss", `Dismiss the loss of ${loss.node}`, dismiss),
  );
}

export const lostNodes = (losses, pages) =>
  losses.length > 0 && section("Lost nodes", null, pages.of(losses).map(lostNode), pages.rest(losses, "lost node"));

export const putBackButtons = (node) =>
  node.failed_gpus.map((card) => {
    const name = `GPU ${card.index ?? card.id} of ${node.name}`;
    async function putBack() {
      const effect = `New work may get it again, so reset or replace it first. Until the node’s exporter is restarted, the hub cannot tell a new XID ${card.xid} from the old one.`;
      if ((await confirm(`Put ${name} back in service?`, effect, "Put it back")) === null) return;
      await attempt(() => forget("failed-gpus", card), `Put ${name} back in service.`);
    }
    return button(`Put GPU ${card.index ?? card.id} back`, `Put ${name} back`, putBack);
  });
