// One page of jobs at a time, by cursor, so that its cost does not grow with their number.

import { get } from "../api.js";
import { h } from "../dom.js";
import { link, linkHere } from "../routes.js";
import { STATE_FILTERS, card, empty, filter, heading, jobTable, pager, switcher } from "../widgets.js";

const PAGE_SIZE = 50;

export function jobsPage({ query, session }) {
  const { state = "", name, user, queue, host, cursor } = query;
  const pattern = name && (/[*?]/.test(name) ? name : `${name}*`);
  const isMine = () => user !== undefined && user === session()?.user;
  return {
    title: "Jobs",
    head: () => [
      heading("Jobs"),
      h(
        "div.filters",
        switcher("state", STATE_FILTERS, state, "State"),
        filter("name", "Name", name),
        filter("user", "User", user),
        filter("queue", "Queue", queue),
        host && h("a.button", { href: linkHere({ host: null, cursor: null }), "aria-current": "true" }, `On ${host} ×`),
        h(
          "a.button",
          {
            href: linkHere({ user: isMine() ? null : session()?.user, cursor: null }),
            "aria-current": isMine() && "true",
          },
          "Mine",
        ),
      ),
    ],
    load: () => get("jobs", { collapse: !host, limit: PAGE_SIZE, state, name: pattern, user, queue, host, cursor }),
    view({ items, next }) {
      const none =
        state || name || user || queue || host || cursor
          ? empty("No job matches", h("a", { href: link("jobs") }, "Clear the filters"))
          : empty("No jobs yet", "Submit one, and it appears here.", "xce submit --array 1-100 -- sleep 1");
      return [
        card(null, { flush: true, label: "Jobs" }, items.length ? jobTable(items) : none),
        pager(next, ["Newest", "Older"]),
      ];
    },
  };
}
