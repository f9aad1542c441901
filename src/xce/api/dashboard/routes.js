// All that a page shows is named by the address after #, so any view can be shared.

import { withQuery } from "./api.js";

export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.replace(/\/$/, ""), query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export const link = (path, query) => withQuery(`#/${path}`, query);

/** This page, with some of its settings changed. */
export function linkHere(changes) {
  const { path, query } = currentRoute();
  return link(path, { ...query, ...changes });
}

export const jobPath = ({ id, index }) => `jobs/${id}${index === null || index === undefined ? "" : `_${index}`}`;

/** The job that `12`, `12_3` or `12[3]` names, or null. */
export function parseJob(text) {
  const match = /^(\d{1,15})(?:_(\d{1,10})|\[(\d{1,10})\])?$/.exec(text.trim());
  const index = match?.[2] ?? match?.[3];
  return match && { id: Number(match[1]), index: index === undefined ? null : Number(index) };
}
