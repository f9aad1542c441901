import { atMostEvery, get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link } from "../routes.js";
import { bar, card, empty, flags, heading, table, text } from "../widgets.js";

const USAGE_EVERY = 60_000; // it sums a week of history

export function queuesPage({ redraw }) {
  const loadUsage = atMostEvery(USAGE_EVERY, () => get("usage", { by: "user", since: "7d" }));
  let usage = null; // it may be slow, so the rest does not wait for it
  let loadingUsage = null;
  return {
    title: "Queues",
    head: () => heading("Queues and shares"),
    async load() {
      loadingUsage ??= loadUsage()
        .catch((error) => ({ error }))
        .then((answer) => ([usage, loadingUsage] = [answer, null]))
        .then(redraw);
      const [queues, shares] = await Promise.all([get("queues"), get("shares")]);
      return { queues: queues.items, shares: shares.items };
    },
    view: ({ queues, shares }) => [queuesCard(queues), sharesCard(shares), usageCard(usage)],
  };
}

function queuesCard(queues) {
  const most = Math.max(...queues.map((queue) => queue.running + queue.pending));
  const target = (queue) => link("jobs", { queue: queue.name });
  const columns = [
    [
      "Queue",
      (queue) => [h("a", { href: target(queue) }, queue.name), queue.default && h("small", "default")],
      "tight strong",
    ],
    ["Status", (queue) => h("span.flags", flags(queue.status, "open")), "tight"],
    ["Description", (queue) => h("span.muted", text(queue.description)), "wide spare"],
    ["Priority", (queue) => queue.priority, "number"],
    ["Running", (queue) => format.number(queue.running), "number"],
    ["Waiting", (queue) => format.number(queue.pending), "number"],
    [
      "Load",
      (queue) =>
        bar(
          [
            ["RUN", queue.running],
            ["PEND", queue.pending],
          ],
          most,
        ),
      "roomy spare",
    ],
  ];
  return card(
    "Queues",
    { flush: true },
    table(columns, queues, (queue) => queue.name, target),
  );
}

function sharesCard(shares) {
  const account = ({ path, kind, name }) =>
    h("span.branch", { style: `--depth: ${path.length - 1}` }, text(name), h("small", kind));
  const balance = ({ used, entitled }) =>
    h(
      "span.balance",
      { style: `--mark: ${entitled * 100}%` },
      bar([[used > entitled * 1.05 ? "PEND" : "RUN", used]], 1),
    );
  const columns = [
    ["Account", account, "wide strong"],
    ["Shares", (share) => format.number(share.shares), "number"],
    ["Entitled", (share) => format.percent(share.entitled), "number"],
    ["Used", (share) => format.percent(share.used), "number"],
    ["Use against entitlement", balance, "roomy spare"],
  ];
  const none = empty(
    "No shares to show",
    "With fair share in the configuration, those who have used least go first.",
    "fair_share: {}",
  );
  return card(
    "Fair share",
    { flush: true, aside: shares.length > 0 && "Among the accounts of one branch" },
    shares.length ? table(columns, shares, (share) => JSON.stringify(share.path)) : none,
  );
}

function usageCard(usage) {
  const columns = [
    ["User", (row) => h("a", { href: link("jobs", { user: row.user }) }, text(row.user)), "wide strong"],
    ["Jobs", (row) => format.number(row.jobs), "number"],
    ["Failed", (row) => format.number(row.failed), "number spare"],
    ["Mean wait", (row) => format.duration(row.mean_wait_seconds), "number"],
    ["Slot hours", (row) => format.number(row.slot_seconds / 3600), "number"],
    ["CPU used", (row) => format.percent(row.cpu_efficiency), "number spare"],
    ["Memory used", (row) => format.percent(row.memory_efficiency), "number spare"],
  ];
  const rows = usage?.items?.toSorted((one, other) => other.slot_seconds - one.slot_seconds);
  const note = usage ? (usage.error?.message ?? "No job has run in this time.") : "Adding up…";
  return card(
    "Use in the last week",
    { flush: true },
    rows?.length ? table(columns, rows, (row) => row.user) : h("p.none", note),
  );
}
