// The parts that pages share.

import { h } from "./dom.js";
import * as format from "./format.js";
import { currentRoute, jobPath, link, linkHere } from "./routes.js";

const STATE_ORDER = ["DONE", "EXIT", "RUN", "SUSP", "UNKNOWN", "PEND", "HELD"];
const TYPING_PAUSE = 250;

export const STATE_FILTERS = [
  ["", "All"],
  ["RUN,SUSP,UNKNOWN", "Running"],
  ["PEND,HELD", "Waiting"],
  ["DONE", "Done"],
  ["EXIT", "Failed"],
];

export const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);
export const inStates = (counts, states) => sum(states.split(",").map((state) => counts[state] ?? 0));
export const isWholeArray = (job) => job.array !== null && job.index === null;

export const heading = (title, ...tools) => h("div.heading", h("h1", title), h("div.tools", tools));

export function card(title, { aside, flush, label } = {}, ...content) {
  return h(
    "section.card",
    { "aria-label": label ?? title },
    title && h("header", h("h2", title), h("div.aside", aside)),
    h("div.content", { class: flush && "flush" }, content),
  );
}

export function empty(title, text, command) {
  return h("div.empty", h("h3", title), h("p", text), command && h("pre.command", command));
}

export const badge = (state, text = state) => h("span.badge", { "data-state": state }, text);

export function stateBadge(job) {
  const cancelled = job.reason === "cancelled";
  return badge(cancelled ? "cancelled" : job.state, job.reason ? `${job.state} ${job.reason}` : job.state);
}

export const flags = (names, otherwise) => (names.length ? names.map((name) => badge(name)) : badge("ok", otherwise));
export const jobLink = (job) => h("a.id", { href: link(jobPath(job)) }, format.jobName(job));
export const hostLink = (name) => h("a", { href: link("hosts", { host: name }) }, name);
export const when = (time) => h("time", { datetime: time, title: format.moment(time) }, format.ago(time));

/** Users' text, on one line and kept from turning its neighbours around. */
export const text = (value) => h("bdi.clip", { title: value }, value);

/** `parts` are pairs of tone and amount. */
export function bar(parts, total, attributes = { "aria-hidden": "true" }) {
  const width = (amount) => `width: ${total ? Math.min(amount / total, 1) * 100 : 0}%`;
  const shown = parts.filter(([, amount]) => amount > 0);
  return h(
    "span.bar",
    attributes,
    shown.map(([tone, amount]) => h("i", { key: tone, "data-state": tone, style: width(amount) })),
  );
}

export function progress(counts) {
  const [total, ended] = [sum(Object.values(counts)), inStates(counts, "DONE,EXIT")];
  const present = STATE_ORDER.filter((state) => counts[state]);
  const summary = present.map((state) => `${format.number(counts[state])} ${state}`).join(", ");
  const parts = present.filter((state) => state !== "PEND" && state !== "HELD").map((state) => [state, counts[state]]);
  const meaning = { role: "progressbar", "aria-label": "Elements ended", "aria-valuetext": summary };
  return h(
    "span.progress",
    { title: summary },
    bar(parts, total, { ...meaning, "aria-valuenow": ended, "aria-valuemax": total }),
    h("span.amount", `${format.number(ended)} / ${format.number(total)}`),
  );
}

/** Without a `total` there is nothing to measure against, so there is no bar. */
export function meter(label, reading, used, total, tone = "RUN") {
  return h("div.meter", h("span", label), h("span.amount", reading), total ? bar([[tone, used ?? 0]], total) : null);
}

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** A column is its title, a function from the row to its cell, and its classes. */
export function table(columns, rows, keyOf, targetOf) {
  const follow = (row) => (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = targetOf(row);
  };
  const line = (row, number) =>
    h(
      "tr",
      { key: keyOf(row, number), class: targetOf && "linked", onclick: targetOf && follow(row) },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    );
  const titles = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  return h("div.scroller", h("table", h("thead", h("tr", titles)), h("tbody", rows.map(line))));
}

/** Links that each give the setting `name` another value. `choices` are pairs of value and label. */
export function switcher(name, choices, current, label) {
  const choice = ([value, title]) =>
    h("a", { href: linkHere({ [name]: value, cursor: null }), "aria-current": value === current && "true" }, title);
  return h("nav.switcher", { "aria-label": label }, choices.map(choice));
}

const typing = { timer: 0, changes: {} };

function stopTyping() {
  clearTimeout(typing.timer);
  typing.changes = {};
}

// What was typed on one page must not land in the address of the next.
addEventListener("hashchange", ({ oldURL, newURL }) => oldURL.split("?")[0] !== newURL.split("?")[0] && stopTyping());

/** A box that changes the page's address as one types. */
export function filter(name, label, value) {
  const oninput = (event) => {
    clearTimeout(typing.timer);
    typing.changes[name] = event.target.value.trim();
    typing.timer = setTimeout(() => {
      location.replace(linkHere({ ...typing.changes, cursor: null }));
      stopTyping();
    }, TYPING_PAUSE);
  };
  return h("input", { type: "search", "aria-label": label, placeholder: label, spellcheck: "false", value, oninput });
}

export function pager(next, [toFirst, toNext], name = "cursor") {
  const isFirst = !currentRoute().query[name];
  if (isFirst && !next) return null;
  const step = (title, enabled, cursor) =>
    h("a.button", { href: enabled ? linkHere({ [name]: cursor }) : null, "aria-disabled": !enabled && "true" }, title);
  return h("nav.pager", { "aria-label": "Pages" }, step(toFirst, !isFirst, null), step(toNext, Boolean(next), next));
}

export function runTime(job) {
  return job.started_at ? format.duration(format.secondsBetween(job.started_at, job.finished_at)) : "";
}

export function jobTable(jobs, { brief = false } = {}) {
  const note = (job) => {
    if (isWholeArray(job)) return progress(job.counts);
    return h(
      "span.muted",
      text((job.reason !== "cancelled" && job.detail) || (job.hosts.length ? `on ${job.hosts.join(", ")}` : "")),
    );
  };
  const columns = [
    ["Job", jobLink, "tight"],
    ["Name", (job) => text(job.name), "wide strong"],
    ["State", stateBadge, "tight"],
    ["Progress", note, "wide roomy"],
    ["User", (job) => text(job.user), "spare"],
    ["Queue", (job) => job.queue, "spare"],
    ["Run time", runTime, "number spare"],
    ["Submitted", (job) => when(job.submitted_at), "number muted spare"],
  ];
  const shown = columns.filter(([title]) => !(brief && ["Progress", "Submitted"].includes(title)));
  return table(shown, jobs, format.jobName, (job) => link(jobPath(job)));
}
