// A tile for each host. Where there are many, the tiles shrink to squares.

import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { link, linkHere } from "../routes.js";
import { bar, badge, card, empty, facts, filter, flags, heading, jobTable, meter, sum, switcher } from "../widgets.js";

const MOST_TILES = 120;
const JOBS_SHOWN = 10;
const MOST_HOSTS = 20_000;
const MEANINGS = {
  DISCONNECTED: "Its worker is not connected.",
  UNAVAIL: "It has been silent for too long.",
  RECONCILING: "It has rejoined, and is reporting on its jobs.",
  CLOSED: "It is closed to new jobs.",
  LOCKEDU: "An operator has locked it.",
  LOCKEDW: "It is outside its run window.",
  BUSY: "It is nearly out of memory, or over a load threshold.",
};

let latest = { goodUntil: 0 };

/** An answer serves a millisecond for each host, so a large cluster is fetched less often. */
async function loadHosts() {
  if (performance.now() < latest.goodUntil) return latest;
  const hosts = [];
  let cursor = null;
  do {
    const page = await get("hosts", { limit: 1000, cursor });
    hosts.push(...page.items);
    cursor = page.next;
  } while (cursor && hosts.length < MOST_HOSTS);
  return (latest = { hosts, isCut: Boolean(cursor), goodUntil: performance.now() + hosts.length });
}

export function hostsPage({ query }) {
  const { show = "", name = "" } = query;
  return {
    title: "Hosts",
    head: () => [
      heading("Hosts"),
      h(
        "div.filters",
        switcher(
          "show",
          [
            ["", "All"],
            ["flagged", "With flags"],
            ["free", "With free slots"],
          ],
          show,
          "Show",
        ),
        filter("name", "Name or group", name),
      ),
    ],
    async load() {
      const [all, jobs] = await Promise.all([
        loadHosts(),
        query.host && get("jobs", { host: query.host, limit: JOBS_SHOWN }),
      ]);
      return { ...all, jobs, jobsOf: query.host };
    },
    view({ hosts, isCut, jobs, jobsOf }) {
      if (!hosts.length)
        return card(null, {}, empty("No hosts yet", "A host appears here when its worker joins.", "xce worker"));
      const fits = (host) =>
        (host.name.includes(name) || host.groups.includes(name)) &&
        (show === "flagged"
          ? host.status.length > 0
          : show !== "free" || (!host.status.length && host.slots_used < host.slots));
      const [shown, chosen] = [hosts.filter(fits), hosts.find((host) => host.name === query.host)];
      const title = `${isCut ? "The first " : ""}${format.count(shown.length, "host")}`;
      return h(
        "div.columns",
        { class: !chosen && "single" },
        h(
          "div.stack",
          card(
            title,
            { label: "Host map", aside: legend(shown) },
            shown.length ? map(shown, chosen) : empty("No host matches", "Try another filter."),
          ),
          chosen && chosen.name === jobsOf && jobsCard(chosen, jobs),
        ),
        chosen && hostCard(chosen),
      );
    },
  };
}

const isDown = (host) => host.status.includes("UNAVAIL") || host.status.includes("DISCONNECTED");
const tone = (host) => (isDown(host) ? "EXIT" : host.status.length ? "PEND" : "RUN");

function legend(hosts) {
  const [used, slots] = ["slots_used", "slots"].map((field) => format.number(sum(hosts.map((host) => host[field]))));
  const flagged = Object.keys(MEANINGS).map((flag) => [
    flag,
    hosts.filter((host) => host.status.includes(flag)).length,
  ]);
  return [
    h("span.key", { "data-state": "RUN" }, `${used} of ${slots} slots in use`),
    flagged.map(
      ([flag, amount]) => amount > 0 && h("span.key", { "data-state": flag }, `${format.number(amount)} ${flag}`),
    ),
  ];
}

function map(hosts, chosen) {
  const isDense = hosts.length > MOST_TILES;
  const entry = hosts.includes(chosen) ? chosen : hosts[0];
  const tile = (host) => {
    const summary = [host.name, `${host.slots_used} of ${host.slots} slots in use`, ...host.status].join(", ");
    const settings = {
      key: host.name,
      href: linkHere({ host: host === chosen ? null : host.name }),
      tabindex: host === entry ? 0 : -1,
      title: summary,
      style: `--load: ${Math.round(Math.min(host.slots_used / (host.slots || 1), 1) * 100)}%`,
      "data-state": tone(host),
      "aria-current": host === chosen && "true",
    };
    if (isDense) return h("a", settings);
    return h(
      "a",
      settings,
      h("span.line", h("strong.clip", host.name), h("span.amount", `${host.slots_used} / ${host.slots}`)),
      bar([[tone(host), host.slots_used]], host.slots),
      h(
        "span.flags",
        host.status.length
          ? host.status.map((flag) => badge(flag))
          : h("span.muted", `${format.size(Math.max(host.memory_bytes - host.memory_reserved_bytes, 0))} unreserved`),
      ),
    );
  };
  return h("div.map", { class: isDense && "dense", onkeydown: moveOnMap }, hosts.map(tile));
}

function moveOnMap(event) {
  const tiles = [...event.currentTarget.children];
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey) return;
  event.preventDefault();
  tiles[tiles.indexOf(event.target) + step]?.focus();
}

function jobsCard({ name }, { items, next }) {
  return card(
    `Jobs on ${name}`,
    { flush: true, aside: next && h("a", { href: link("jobs", { host: name }) }, "All of them") },
    items.length ? jobTable(items, { brief: true }) : empty("None", "Nothing runs here now."),
  );
}

function hostCard(host) {
  const of = (used, total, show = format.number) => [h("strong", show(used)), ` of ${show(total)}`];
  return card(
    host.name,
    { aside: h("a", { href: linkHere({ host: null }) }, "Hide") },
    h("p.flags", flags(host.status, "open")),
    h(
      "ul.reasons",
      host.status.map((flag) => h("li", MEANINGS[flag])),
      host.detail && h("li", h("bdi", host.detail)),
    ),
    meter("Slots", of(host.slots_used, host.slots), host.slots_used, host.slots),
    meter(
      "Memory reserved",
      of(host.memory_reserved_bytes, host.memory_bytes, format.size),
      host.memory_reserved_bytes,
      host.memory_bytes,
    ),
    host.resources.map(({ name, used, total }) => meter(name, of(used, total), used, total)),
    facts({ Type: host.type, Model: host.model, Groups: host.groups.join(", ") }),
    facts(Object.fromEntries(Object.entries(host.variables).map(([name, value]) => [name, String(value)]))),
  );
}
