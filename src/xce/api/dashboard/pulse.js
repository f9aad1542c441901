// The server's word on whether it is current, and on when anything has changed.

import { url } from "./api.js";

const SILENT_FOR = 12_000; // it speaks at least every 5 s
const RETRY_AFTER = 1500;

export class Pulse {
  /** Why the page may be out of date, if it may. */
  problem = null;
  #source = null;
  #timer = 0;
  #position = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  start() {
    if (this.#source) return;
    clearTimeout(this.#timer);
    this.#source = new EventSource(url("events", { status_only: true }));
    this.#source.addEventListener("status", (event) => this.#heard(JSON.parse(event.data)));
    this.#source.onerror = () => this.#lost();
    this.#timer = setTimeout(() => this.#lost(), SILENT_FOR);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#source?.close();
    this.#source = null;
  }

  #heard({ current, position }) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#lost(), SILENT_FOR);
    this.#report(current ? null : "No primary controller is answering.", position);
  }

  #lost() {
    this.stop();
    this.#timer = setTimeout(() => this.start(), RETRY_AFTER);
    this.#report("The API server is out of reach.", null);
  }

  #report(problem, position) {
    if (problem === this.problem && position === this.#position) return;
    this.problem = problem;
    this.#position = position;
    this.#onChange();
  }
}
