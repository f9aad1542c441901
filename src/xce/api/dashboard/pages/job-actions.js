// The buttons on a job's page. Those that lose work ask first.

import { post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { ask, toast } from "../overlays.js";
import { jobPath } from "../routes.js";
import { inStates, isWholeArray } from "../widgets.js";

export function actions(job, refresh) {
  const [name, isArray] = [`job ${format.jobName(job)}`, isWholeArray(job)];
  const any = (states) => inStates(job.counts ?? { [job.state]: 1 }, states) > 0;

  function button(label, { route, query, done, warning, danger }) {
    async function onclick() {
      if (warning && !(await ask(`${label} ${name}?`, h("p", warning), `${label} job`))) return;
      try {
        const answer = await post(`${jobPath(job)}/${route}`, query);
        const pending = answer.waiting_for.length ? ` Its host${isArray ? "s have" : " has"} yet to act.` : "";
        toast(`${done} ${isArray ? `${format.count(answer.changed, "element")} of ` : ""}${name}.${pending}`);
      } catch (error) {
        toast(error.message, "EXIT");
      }
      refresh();
    }
    return h("button", { key: label, class: danger && "warning", onclick }, label);
  }

  const rerun = isArray
    ? "Every element that has started runs again from the beginning. Running ones are stopped first."
    : `It runs again from the beginning${any("DONE,EXIT") ? "" : ", and is stopped first"}.`;
  const end = `${isArray ? "Every element that has not ended is" : "It is"} ended for good, and cannot be requeued.`;
  return [
    any("PEND") && button("Hold", { route: "hold", done: "Held" }),
    any("HELD") && button("Release", { route: "release", done: "Released" }),
    isArray && any("EXIT") && button("Requeue failed", { route: "requeue", query: { failed: true }, done: "Requeued" }),
    any("RUN,SUSP,UNKNOWN,DONE,EXIT") &&
      job.reason !== "cancelled" &&
      button("Requeue", { route: "requeue", done: "Requeued", warning: rerun }),
    any("PEND,HELD,RUN,SUSP,UNKNOWN") &&
      button("Cancel", { route: "cancel", done: "Cancelled", warning: end, danger: true }),
  ];
}
