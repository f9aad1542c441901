// Shows the page that the address names, and keeps it current.
//
// A page is made by a function of `{query, job, session, redraw, refresh}`. It has a `title`, `load()` for its data and
// `view(data)`. It may have `head()`, which shows even without data, and `rest()`, for when it is left or hidden.

import { ApiError, get, request } from "./api.js";
import { listenToKeys, restoreTheme, topBar } from "./bar.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { toast } from "./overlays.js";
import { hostsPage } from "./pages/hosts.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { licencesPage } from "./pages/licences.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { Pulse } from "./pulse.js";
import { currentRoute, link, parseJob } from "./routes.js";
import { card, empty } from "./widgets.js";

const PAGES = new Map([
  ["", overviewPage],
  ["jobs", jobsPage],
  ["hosts", hostsPage],
  ["licences", licencesPage],
  ["queues", queuesPage],
]);
const SOONEST = 1000; // between two loads, however busy the cluster is
const LATEST = 3000; // usage changes without any commit

const main = document.querySelector("main");
const pulse = new Pulse(() => {
  visit.changed();
  draw();
});
let session = null;
let signedOut = false;
let linkFailed = new URLSearchParams(location.search).has("signin");
let visit = null;

/** One stay at one address. */
class Visit {
  data = null;
  error = null;
  loadedAt = null;
  #timer = 0;
  #loading = false;
  #hasChanged = false;
  #notBefore = 0;

  constructor(route) {
    const job = route.path.startsWith("jobs/") ? parseJob(route.path.slice("jobs/".length)) : null;
    const tools = { query: route.query, job, session: () => session, redraw: draw, refresh: () => this.#loadSoon(0) };
    this.route = route;
    this.page = (job ? jobPage : (PAGES.get(route.path) ?? missingPage))(tools);
  }

  changed() {
    this.#loadSoon(this.#notBefore - performance.now());
  }

  rest() {
    clearTimeout(this.#timer);
    this.page.rest?.();
  }

  #loadSoon(delay) {
    this.#hasChanged = true;
    if (this.#loading || document.hidden || visit !== this) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#load(), delay);
  }

  async #load() {
    const began = performance.now();
    [this.#loading, this.#hasChanged] = [true, false];
    try {
      session ??= await get("session");
      [signedOut, linkFailed] = [false, false];
      if (!document.hidden) pulse.start();
      [this.data, this.error, this.loadedAt] = [await this.page.load(), null, Date.now()];
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      if (error.status === 401) forgetSession();
      if (!error.passing) this.data = null;
      this.error = error;
    }
    this.#loading = false;
    if (visit !== this || document.hidden) return this.rest();
    // A slow server is left alone for as long as it took.
    const pause = Math.max(SOONEST, Math.min(performance.now() - began, LATEST));
    this.#notBefore = performance.now() + pause;
    this.#timer = setTimeout(() => this.#load(), this.#hasChanged ? pause : LATEST);
    draw();
  }
}

function missingPage() {
  const view = () => card(null, {}, empty("There is no such page", h("a", { href: link("") }, "Go to the overview")));
  return { title: "Not found", load: async () => ({}), view };
}

function forgetSession() {
  [session, signedOut] = [null, true];
  pulse.stop();
  visit.page.rest?.();
}

async function signOut() {
  try {
    await request("DELETE", "session");
    forgetSession();
    draw();
  } catch (error) {
    toast(error.message, "EXIT");
  }
}

function signInView() {
  const cause = linkFailed ? "That link has been used, or has expired. " : "";
  const how = `${cause}On a machine of the cluster, run this command and open the link that it prints.`;
  return h("div.gate", card(null, { label: "Sign in" }, empty("Sign in", how, "xce dashboard")));
}

function pageView({ page, data, error }) {
  if (data) return page.view(data);
  if (!error) return h("div.skeleton", { "aria-label": "Loading", role: "img" });
  const title =
    error.status === 404 ? "Not found" : error.passing ? "The cluster is unavailable" : "This cannot be shown";
  return card(
    null,
    {},
    h("div", { role: "alert" }, empty(title, `${error.message}${error.passing ? " Trying again." : ""}`)),
  );
}

function draw() {
  const { route, page, data, error, loadedAt } = visit;
  const problem = signedOut ? null : (pulse.problem ?? (error?.passing ? error.message : null));
  const freshness = problem ? "Out of date" : "Live";
  document.title = `${signedOut ? "Sign in" : page.title} · XCE`;
  render(document.getElementById("bar"), topBar({ path: route.path, session, freshness, signOut }));
  render(
    document.getElementById("notice"),
    problem &&
      data &&
      h(
        "p",
        h("strong", "Out of date. "),
        `${problem} This is how things stood at ${format.moment(loadedAt)}. Reconnecting…`,
      ),
  );
  main.classList.toggle("stale", Boolean(problem && data));
  main.ariaBusy = !(data || error);
  render(
    main,
    signedOut ? signInView() : h("div.page", { key: route.path }, h("div.head", page.head?.()), pageView(visit)),
  );
}

function arrive() {
  const previous = visit;
  previous?.rest();
  visit = new Visit(currentRoute());
  visit.changed();
  if (previous?.route.path === visit.route.path) {
    // Only a setting has changed, so what is there stays until the new data comes.
    [visit.data, visit.loadedAt] = [previous.data, previous.loadedAt];
    if (previous.route.query.cursor !== visit.route.query.cursor) scrollTo(0, 0);
  } else if (previous) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  draw();
}

// A browser allows few connections to one server, so a hidden tab gives up its streams.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return visit.changed();
  pulse.stop();
  visit.rest();
});
addEventListener("hashchange", arrive);
if (linkFailed) history.replaceState(null, "", location.pathname + location.hash);
restoreTheme();
listenToKeys();
arrive();
