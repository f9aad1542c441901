import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { jobPath, link } from "../routes.js";
import { badge, bar, card, empty, heading, jobLink, table, text } from "../widgets.js";

export function licencesPage() {
  return {
    title: "Licences",
    head: () => heading("Licences"),
    load: () => get("resources"),
    view({ items }) {
      if (items.length) return h("div.cards", items.map(resourceCard));
      const how = "Name them in the configuration, and jobs can ask for them with --resource.";
      return card(null, {}, empty("No licences or other shared resources", how, "shared_resources:\n  vcs: 10"));
    },
  };
}

function resourceCard({ name, total, used, outside, free, status, detail, holders }) {
  const key = (tone, amount, label) => h("span.key", { "data-state": tone }, `${format.number(amount)} ${label}`);
  const columns = [
    ["Job", jobLink, "tight"],
    ["User", (holder) => text(holder.user), "wide"],
    ["Holds", (holder) => format.number(holder.amount), "number"],
  ];
  return card(
    name,
    { flush: true, aside: [status.map((flag) => badge(flag)), free === 0 && badge("PEND", "none free")] },
    h(
      "div.summary",
      h("p.total", h("strong", format.number(used + (outside ?? 0))), ` of ${format.number(total)} in use`),
      bar(
        [
          ["RUN", used],
          ["HELD", outside],
        ],
        total,
      ),
      h(
        "p.keys",
        key("RUN", used, "by jobs"),
        outside !== null && key("HELD", outside, "outside the cluster"),
        key("free", free, "free"),
      ),
      detail && h("p.muted", detail),
    ),
    holders.length
      ? table(
          columns,
          holders,
          (holder) => holder.id,
          (holder) => link(jobPath(holder)),
        )
      : h("p.none", "No job holds any."),
  );
}
