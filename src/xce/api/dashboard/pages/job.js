// A job, a whole array, or one of its elements.

import { atMostEvery, get, url } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { Output } from "../output.js";
import { jobPath, link } from "../routes.js";
import * as ui from "../widgets.js";
import { actions } from "./job-actions.js";

const ELEMENTS_PER_PAGE = 20;
const EVENTS_PER_PAGE = 50;
const WHY_EVERY = 3000; // each asks the scheduler
const EVENT_TONES = {
  submitted: "cancelled",
  dispatched: "RUN",
  started: "RUN",
  requeued: "PEND",
  held: "HELD",
  unknown: "UNKNOWN",
};

export function jobPage({ job: named, query, session, redraw, refresh }) {
  const path = jobPath(named);
  const output = new Output(path, redraw);
  const loadWhy = atMostEvery(WHY_EVERY, () => get(`${path}/why`));
  const mayControl = (job) => session()?.operator || session()?.user === job.user;
  let attemptRead = null;

  async function load() {
    const job = await get(path);
    const [story, why, elements] = await Promise.all([
      get(`${path}/story`, { limit: EVENTS_PER_PAGE, cursor: query.story }),
      (job.counts?.PEND || job.state === "PEND") && loadWhy(),
      ui.isWholeArray(job) &&
        get("jobs", { id: job.id, state: query.state, limit: ELEMENTS_PER_PAGE, cursor: query.cursor }),
    ]);
    // A stream ends with its job, or when the server stops. A requeue brings more to read.
    const hasMore = output.state === "ended" && (!job.finished_at || attemptRead !== job.attempt);
    if (!elements && job.attempt > 0 && mayControl(job) && (!output.isOpen || hasMore)) {
      attemptRead = job.attempt;
      output.open();
    }
    return { job, story, why, elements };
  }

  function view({ job, story, why, elements }) {
    const crumbs = [
      h("a", { href: link("jobs") }, "Jobs"),
      job.index !== null && ui.jobLink({ id: job.id }),
      h("span", format.jobName(job)),
    ];
    return [
      h("nav.crumbs", { "aria-label": "Breadcrumb" }, crumbs.filter(Boolean)),
      h(
        "div.heading",
        h("h1", ui.text(job.name)),
        ui.stateBadge(job),
        h("div.tools", mayControl(job) && actions(job, refresh)),
      ),
      h(
        "div.columns",
        h(
          "div.stack",
          why
            ? whyCard(why)
            : job.detail &&
                !elements &&
                h(
                  "p.verdict",
                  { "data-state": job.reason === "cancelled" ? job.reason : job.state },
                  sentence(job.detail),
                ),
          elements ? elementsCard(job, elements, query.state ?? "") : outputCard(job, output, mayControl(job)),
          storyCard(job, story),
        ),
        h("div.stack", !elements && usageCard(job), detailsCard(job)),
      ),
    ];
  }

  return { title: `Job ${format.jobName(named)}`, load, view, rest: () => output.close() };
}

const sentence = (phrase) => phrase.charAt(0).toUpperCase() + phrase.slice(1);

function whyCard({ lines, obstacles, estimated_start_at: start }) {
  const holders = [...new Set(obstacles.flatMap((obstacle) => obstacle.holders.map(({ id }) => id)))];
  return ui.card(
    "Why it waits",
    { aside: start && `Should start at ${format.moment(start)}` },
    h(
      "ul.reasons",
      lines.map((line) => h("li", { class: line.startsWith(" ") && "nested" }, line.trim())),
    ),
    holders.length > 0 &&
      h(
        "p.holders",
        "In its way: ",
        holders.map((id) => ui.jobLink({ id })),
      ),
  );
}

function outputCard(job, output, mayRead) {
  let note = null;
  if (!mayRead) note = ui.empty("The output is private", `Only ${job.user} or an operator may read it.`);
  else if (!job.attempt)
    note = ui.empty("No output", job.state === "EXIT" ? "It never ran." : "It appears here as soon as the job starts.");
  else if (output.isEmpty && output.problem) note = ui.empty("The output cannot be read", output.problem);
  else if (output.isEmpty)
    note = ui.empty(
      output.state === "ended" ? "No output" : "No output yet",
      output.state === "ended" ? "It wrote nothing." : "It appears here as it is written.",
    );
  const tools = !note && [
    output.problem ?? (output.isCut && "Only the end is shown"),
    output.state === "reading" && !job.finished_at && h("span.key", { "data-state": "DONE" }, "Following"),
    h(
      "a",
      { href: url(`${jobPath(job)}/logs`), download: `xce-${jobPath(job).slice("jobs/".length)}.out` },
      "Download",
    ),
  ];
  return ui.card("Output", { flush: true, aside: tools }, note ?? output.node);
}

function elementsCard(job, { items, next }, state) {
  const total = ui.sum(Object.values(job.counts));
  const choices = ui.STATE_FILTERS.map(([states, title]) => [
    states,
    [title, h("small", format.number(states ? ui.inStates(job.counts, states) : total))],
  ]);
  const columns = [
    ["Element", ui.jobLink, "tight"],
    ["State", ui.stateBadge, "tight"],
    ["Detail", (element) => h("span.muted", ui.text(element.detail)), "wide"],
    ["Host", (element) => element.hosts.slice(0, 1).map(ui.hostLink), "spare"],
    ["Run time", ui.runTime, "number"],
    [
      "Memory",
      (element) => (element.peak_memory_bytes === null ? "" : format.size(element.peak_memory_bytes)),
      "number spare",
    ],
  ];
  return ui.card(
    "Elements",
    { flush: true },
    h("div.summary", ui.progress(job.counts), ui.switcher("state", choices, state, "State")),
    items.length
      ? ui.table(columns, items, format.jobName, (element) => link(jobPath(element)))
      : ui.empty("None", "No element is in that state."),
    ui.pager(next, ["First", "Next"]),
  );
}

function storyCard(job, { items, next }) {
  const tone = ({ event, detail }) =>
    event === "ended" ? (detail.startsWith("DONE") ? "DONE" : "EXIT") : (EVENT_TONES[event] ?? "cancelled");
  const line = (event) =>
    h(
      "li",
      { "data-state": tone(event) },
      h("time", { datetime: event.time, title: event.time }, format.moment(event.time)),
      h("strong", event.event),
      h("span", ui.isWholeArray(job) && event.index !== null && [ui.jobLink(event), " "], h("bdi", event.detail)),
    );
  return ui.card(
    "Story",
    {},
    h("ol.story", { tabindex: 0 }, items.map(line)),
    ui.pager(next, ["First", "Later"], "story"),
  );
}

function usageCard(job) {
  const { cpu_seconds: cpu, peak_memory_bytes: peak, memory_bytes: memory, time_limit_seconds: limit } = job;
  const ran = format.secondsBetween(job.started_at, job.finished_at);
  const [busy, slots] = [cpu === null || !ran ? null : cpu / ran, job.total_cpus];
  const tone = (used, asked) => (asked && used > asked ? "EXIT" : asked && used > 0.9 * asked ? "PEND" : "RUN");
  const against = (used, asked, none) => [h("strong", used), asked === null ? ` · ${none}` : ` of ${asked}`];
  return ui.card(
    "Usage against request",
    {},
    ui.meter(
      "Run time",
      against(format.duration(ran), limit && format.duration(limit), "no limit"),
      ran,
      limit,
      tone(ran, limit),
    ),
    ui.meter(
      "CPUs, on average",
      against(format.number(busy), format.number(slots)),
      busy,
      slots,
      busy > 1.1 * slots ? "EXIT" : "RUN",
    ),
    ui.meter(
      "Peak memory",
      against(format.size(peak), memory && format.size(memory), "none reserved"),
      peak,
      memory,
      tone(peak, memory),
    ),
  );
}

function detailsCard(job) {
  const among = (name) => h("a", { href: link("jobs", { [name]: job[name] }) }, job[name]);
  const isArray = ui.isWholeArray(job);
  const labels = Object.entries(job.labels).map(([name, value]) => h("bdi", `${name}=${value}`));
  return ui.card(
    "Details",
    {},
    ui.facts({
      User: among("user"),
      Queue: among("queue"),
      Project: job.project && h("bdi", job.project),
      Labels: labels.length ? h("span.list", labels) : null,
      Priority: job.priority || null,
      Array: isArray ? job.array : null,
      "Each asks for": isArray ? request(job) : null,
      GPUs: (!isArray && job.gpus) || null,
      Hosts: job.hosts.length
        ? h("span.list", job.hosts.slice(0, 20).map(ui.hostLink), job.hosts.length > 20 && "…")
        : null,
      Attempt: (!isArray && job.attempt) || null,
      "Exit code": job.exit_code,
      Signal: job.signal,
      Submitted: format.moment(job.submitted_at),
      Started: job.started_at && format.moment(job.started_at),
      Finished: job.finished_at && format.moment(job.finished_at),
      "Output file": job.output && h("code", job.output),
      "Error file": job.error && job.error !== job.output ? h("code", job.error) : null,
    }),
  );
}

function request({ total_cpus: cpus, gpus, memory_bytes: memory, time_limit_seconds: limit }) {
  return [
    format.count(cpus, "CPU"),
    gpus && format.count(gpus, "GPU"),
    memory && format.size(memory),
    limit && format.duration(limit),
  ]
    .filter(Boolean)
    .join(", ");
}
