import { atMostEvery, get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { plot } from "../plot.js";
import { link } from "../routes.js";
import { bar, card, empty, heading, inStates, jobTable, sum, switcher } from "../widgets.js";

// Each period's name, and how often its plots are worth fetching.
const PERIODS = new Map([
  ["10m", ["10 min", 2500]],
  ["1h", ["Hour", 10_000]],
  ["1d", ["Day", 60_000]],
  ["7d", ["Week", 300_000]],
]);
const LATEST_JOBS = 8;

export function overviewPage({ query, redraw }) {
  const period = PERIODS.has(query.period) ? query.period : "1h";
  const loadTimeline = atMostEvery(PERIODS.get(period)[1], () => get("timeline", { window: period }));
  const cursor = {
    index: null,
    move(index) {
      cursor.index = index;
      redraw();
    },
  };
  return {
    title: "Overview",
    head: () =>
      heading(
        "Overview",
        switcher(
          "period",
          [...PERIODS].map(([value, [name]]) => [value, name]),
          period,
          "Period",
        ),
      ),
    async load() {
      const [status, timeline, jobs] = await Promise.all([
        get("status"),
        loadTimeline(),
        get("jobs", { collapse: true, limit: LATEST_JOBS }),
      ]);
      return { status, timeline, jobs: jobs.items };
    },
    view: ({ status, timeline, jobs }) => [
      h(
        "div.faults",
        status.faults.map((fault) => h("p", fault)),
      ),
      figures(status),
      plots(status, timeline, cursor),
      card(
        "Latest jobs",
        { flush: true, aside: h("a", { href: link("jobs") }, "All jobs") },
        jobs.length
          ? jobTable(jobs)
          : empty("No jobs yet", "Submit one, and it appears here.", "xce submit --array 1-100 -- sleep 1"),
      ),
    ],
  };
}

function figure(label, target, value, note, gauge) {
  return h("a.figure", { href: target }, h("span.label", label), h("strong", value), h("span.note", note), gauge);
}

function figures({ jobs, slots, slots_used: used, hosts, hosts_open: open }) {
  const some = (state, word) => jobs[state] > 0 && `${format.number(jobs[state])} ${word}`;
  const [running, waiting] = ["RUN,SUSP,UNKNOWN", "PEND,HELD"];
  const troubled = [some("SUSP", "suspended"), some("UNKNOWN", "out of contact")].filter(Boolean).join(", ");
  return h(
    "div.figures",
    figure(
      "Running",
      link("jobs", { state: running }),
      format.number(inStates(jobs, running)),
      troubled || "jobs and elements",
    ),
    figure(
      "Waiting",
      link("jobs", { state: waiting }),
      format.number(inStates(jobs, waiting)),
      some("HELD", "of them held") || "jobs and elements",
    ),
    figure(
      "Slots in use",
      link("hosts"),
      format.percent(slots ? used / slots : 0),
      `${format.number(used)} of ${format.number(slots)}`,
      bar([["RUN", used]], slots),
    ),
    figure(
      "Hosts open",
      link("hosts"),
      format.number(open),
      `of ${format.number(hosts)}`,
      bar(
        [
          ["DONE", open],
          ["PEND", hosts - open],
        ],
        hosts,
      ),
    ),
  );
}

function plots(status, { items: points }, cursor) {
  const total = (field) => format.number(sum(points.map((point) => point[field])));
  const key = (tone, label) => h("span.key", { "data-state": tone }, label);
  const panel = (label, aside, settings) => card(label, { aside }, plot({ points, cursor, label, ...settings }));
  return h(
    "div.plots",
    panel("Slots in use", key("limit", `${format.number(status.slots)} in all now`), {
      series: [{ field: "slots_used", label: "in use", tone: "RUN" }],
      limit: status.slots,
    }),
    panel("Waiting", null, { series: [{ field: "waiting", label: "waiting", tone: "PEND" }] }),
    panel("Ended", [key("DONE", `${total("done")} done`), key("EXIT", `${total("failed")} failed`)], {
      series: [
        { field: "done", label: "done", tone: "DONE" },
        { field: "failed", label: "failed", tone: "EXIT" },
      ],
      bars: true,
    }),
  );
}
