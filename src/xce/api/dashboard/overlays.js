// Dialogs and passing messages.

import { h, render } from "./dom.js";

const TOAST_FOR = 6000;
const dialog = document.querySelector("dialog");

/** Resolves to whether the user chose `action`. Without one, there is only a button to close it. */
export function ask(title, content, action) {
  const choose = (value) => () => dialog.close(value);
  render(
    dialog,
    h("h2", { id: "dialog-title" }, title),
    content,
    h(
      "div.tools",
      h("button", { onclick: choose("") }, action ? "Go back" : "Close"),
      action && h("button.danger", { onclick: choose("yes") }, action),
    ),
  );
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function toast(message, tone = "DONE") {
  const node = Object.assign(document.createElement("p"), { className: "toast", textContent: message });
  node.dataset.state = tone;
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), tone === "EXIT" ? 2 * TOAST_FOR : TOAST_FOR);
}
