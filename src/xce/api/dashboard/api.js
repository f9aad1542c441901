// Requests to the HTTP API. The browser sends the session's cookie.

const PATIENCE = 45_000; // the server itself waits up to 30 s for a primary

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work in a moment. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const url = (path, query) => withQuery(`api/v1/${path}`, query);

export async function request(method, path, query, signal = AbortSignal.timeout(PATIENCE)) {
  const response = await fetch(url(path, query), { method, signal }).catch(unreachable);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({})); // a proxy's error is no JSON
  throw new ApiError(response.status, body.error ?? `The server answered ${response.status}.`);
}

export async function get(path, query) {
  return (await request("GET", path, query)).json().catch(unreachable);
}

export async function post(path, query) {
  return (await request("POST", path, query)).json().catch(unreachable);
}

export function unreachable() {
  throw new ApiError(0, "The API server is out of reach.");
}

/** A function that fetches anew only once its last answer is that old. For what is dear to work out. */
export function atMostEvery(milliseconds, load) {
  let answer;
  let askedAt = -Infinity;
  return async () => {
    if (performance.now() - askedAt >= milliseconds) {
      answer = await load();
      askedAt = performance.now();
    }
    return answer;
  };
}
