// The bar at the top of every page, and the keys that work everywhere.

import { h } from "./dom.js";
import { ask } from "./overlays.js";
import { jobPath, link, parseJob } from "./routes.js";

const SECTIONS = [
  ["", "Overview", "o"],
  ["jobs", "Jobs", "j"],
  ["hosts", "Hosts", "h"],
  ["licences", "Licences", "l"],
  ["queues", "Queues", "q"],
];
const ICONS = {
  theme: "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5v12.5M8 4.5l4-1M8 8l6-1.5M8 11.5l6-1.7",
  keys: "M1.5 4h13v8.5h-13zM4.5 7h.1M8 7h.1M11.5 7h.1M5.5 10h5",
  leave: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M13.5 8h-7",
};

const tool = (icon, label, onclick) =>
  h(
    "button.icon",
    { "aria-label": label, title: label, onclick },
    h("svg", { viewBox: "0 0 16 16" }, h("path", { d: ICONS[icon] })),
  );

export function topBar({ path, session, freshness, signOut }) {
  const section = ([target, title]) =>
    h("a", { href: link(target), "aria-current": path.split("/")[0] === target && "page" }, title);
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("a.brand", { href: link("") }, h("img", { src: "static/icon.svg", alt: "" }), "XCE"),
    session && h("nav.sections", { "aria-label": "Sections" }, SECTIONS.map(section)),
    h(
      "div.tools",
      session && [
        h(
          "label.search",
          h("input", { id: "search", placeholder: "Job id or name", "aria-label": "Find a job", onkeydown: search }),
          h("kbd", "/"),
        ),
        h("span.freshness", { "data-state": freshness === "Live" ? "DONE" : "PEND" }, freshness),
        h("bdi.user", { title: session.operator ? "An operator" : null }, session.user),
        tool("keys", "Keyboard shortcuts", showKeys),
      ],
      tool("theme", "Switch between light and dark", switchTheme),
      session && tool("leave", "Sign out", signOut),
    ),
  ];
}

function search({ key, target }) {
  const text = target.value.trim();
  if (key === "Enter" && text)
    location.hash = parseJob(text) ? link(jobPath(parseJob(text))) : link("jobs", { name: text });
  if (key === "Enter" || key === "Escape") {
    target.value = "";
    target.blur();
  }
}

export function restoreTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

/** A choice is remembered only while it differs from the system's. */
function switchTheme() {
  if (localStorage.getItem("theme") === opposite()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", opposite());
  restoreTheme();
}

const opposite = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");

function showKeys() {
  const keys = [
    ...SECTIONS.map(([, title, key]) => [["g", key], title]),
    [["/"], "Find a job"],
    [["j", "k"], "Next and previous row; Enter opens it"],
    [["←", "→"], "Move along a plot or the host map"],
    [["?"], "This list"],
  ];
  const line = ([names, meaning]) =>
    h(
      "div",
      h(
        "dt",
        names.map((name) => h("kbd", name)),
      ),
      h("dd", meaning),
    );
  ask("Keyboard shortcuts", h("dl.facts", keys.map(line)));
}

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a)")];
  const current = rows.indexOf(document.activeElement.closest("tr"));
  rows[current < 0 ? 0 : current + step]?.querySelector("a").focus();
}

export function listenToKeys() {
  let previous = null;
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, dialog")) return;
    const section = previous === "g" && SECTIONS.find(([, , key]) => key === event.key);
    previous = event.key;
    if (section) location.hash = link(section[0]);
    else if (event.key === "/") document.getElementById("search")?.focus();
    else if (event.key === "j" || event.key === "k") moveAmongRows(event.key === "j" ? 1 : -1);
    else if (event.key === "?") showKeys();
    else return;
    event.preventDefault();
  });
}
