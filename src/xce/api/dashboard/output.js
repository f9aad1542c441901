// A job's output, as it is written. It follows the end unless the reader has scrolled away from it.

import { ApiError, request, unreachable } from "./api.js";

const TAIL_BYTES = 256 * 1024;
const RETRY_AFTER = 2000;
const PAINT_EVERY = 100;
// Colours and moves; the choice of a character set, which `tput sgr0` writes; titles and links.
const ESCAPES = /\x1b(?:\[[0-?]{0,32}[ -/]?[@-~]|[()][0-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))/g;

/** As a terminal would leave it: without escape codes, and with only the last of what was written over a line. */
function readable(text) {
  const lines = text.replace(ESCAPES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

export class Output {
  node = Object.assign(document.createElement("pre"), { className: "output", tabIndex: 0, ariaLabel: "Output" });
  /** "reading", "ended" or "failed"; then `problem` says why. */
  state = "reading";
  problem = null;
  isEmpty = true;
  isCut = false;
  #text = "";
  #shown = this.node.appendChild(new Text());
  #painting = 0;
  #abort = null;
  #path;
  #onChange;

  constructor(path, onChange) {
    this.#path = path;
    this.#onChange = onChange;
  }

  get isOpen() {
    return this.#abort !== null;
  }

  /** Reads from the start of the tail, again and again until a read comes to its proper end. */
  async open() {
    this.close();
    const { signal } = (this.#abort = new AbortController());
    this.state = "reading";
    while (!signal.aborted) {
      try {
        await this.#read(signal);
        return this.#become("ended");
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof ApiError)) throw error;
        this.#become("failed", error.message);
        // Even a refusal may pass: the job's host may come back.
        await new Promise((resolve) => setTimeout(resolve, RETRY_AFTER * (error.passing ? 1 : 10)));
      }
    }
  }

  close() {
    this.#abort?.abort();
    this.#abort = null;
  }

  async #read(signal) {
    const response = await request("GET", `${this.#path}/logs`, { follow: true, tail: TAIL_BYTES }, signal);
    const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
    this.#become("reading");
    let [text, bytes] = ["", 0];
    for (let part; !(part = await reader.read().catch(unreachable)).done;) {
      bytes += part.value.length;
      this.#text = text = (text + decoder.decode(part.value, { stream: true })).slice(-2 * TAIL_BYTES);
      this.isCut = bytes >= TAIL_BYTES;
      this.#painting ||= setTimeout(() => this.#paint(), PAINT_EVERY);
    }
    this.#text = text + decoder.decode();
    this.#paint();
  }

  #paint() {
    clearTimeout(this.#painting);
    this.#painting = 0;
    const { node } = this;
    const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 24;
    const [before, now] = [this.#shown.data, readable(this.#text)];
    if (now.startsWith(before))
      this.#shown.appendData(now.slice(before.length)); // which keeps a selection
    else this.#shown.data = now;
    this.isEmpty = !now;
    this.#onChange();
    if (atEnd) node.scrollTop = node.scrollHeight;
  }

  #become(state, problem = null) {
    Object.assign(this, { state, problem });
    this.#onChange();
  }
}
