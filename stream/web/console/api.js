// Talks to the service. The token stays in this tab, and is never a cookie or part of a URL.

export class ApiError extends Error {
  /** `status` is 0 if the service could not be reached. */
  constructor(status, message, timedOut = false) {
    super(message);
    Object.assign(this, { status, timedOut });
  }
}

const PATIENCE_MS = 20_000;
/** A little longer than the service itself waits for its busy thread. */
const PULSE_MS = 6500;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => ((me = null), sessionStorage.setItem("token", value)),
  forget: () => sessionStorage.removeItem("token"),
};

async function request(path, options) {
  const headers = {
    ...options.headers,
    ...(token.get() && { authorization: `Bearer ${token.get()}` }),
  };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(({ name }) => {
    throw new ApiError(0, "The service does not answer.", name === "TimeoutError");
  });
  if (response.ok) return response;
  const { detail } = await response
    .json()
    .catch(() => ({ detail: `it answered ${response.status}` }));
  throw new ApiError(response.status, `${detail[0].toUpperCase()}${detail.slice(1)}.`);
}

function ask(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return request(`${path}?${given}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
}

export const get = async (path, query) => (await ask(path, query)).json();

export const pulse = () => request("pulse", { signal: AbortSignal.timeout(PULSE_MS) });

/** The `name` and `role` of the token, once `identify` has found them. */
export let me = null;

export const identify = async () => (me ??= await get("me"));

export const mayTriage = () => ["triage", "admin"].includes(me?.role);

/** Saves an answer as a file. A plain link could not send the token. */
export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await ask(path, query)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let asked;
/** The outlines of the nodes, once `askForBoundaries` has found that there are any. */
export let boundaries = null;

/** They are large and do not change, so a page load asks once. */
export const askForBoundaries = () =>
  (asked ??= get("boundaries").then(
    (found) => (boundaries = Object.keys(found.outlines).length ? found : null),
    () => (asked = null),
  ));

export async function send(method, path, body, patience = PATIENCE_MS) {
  const response = await request(path, {
    method,
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
    signal: AbortSignal.timeout(patience),
  });
  return response.json();
}

/** Calls `arrived` with each new alert, for ever, and `connected` with whether alerts can
 * arrive. An EventSource could not send the token. */
export async function follow(arrived, connected) {
  let last = null;
  for (;;) {
    try {
      await visible();
      const hiding = new AbortController();
      // A browser has only six connections to a host, so a hidden tab gives its one back.
      document.addEventListener("visibilitychange", () => hiding.abort(), {
        once: true,
        signal: hiding.signal,
      });
      const headers = last ? { "last-event-id": last } : {};
      const response = await request("alerts/stream", { headers, signal: hiding.signal });
      connected(true);
      for await (const line of linesOf(response)) {
        if (line.startsWith("id: ")) last = line.slice(4);
        if (line.startsWith("data: ")) arrived(JSON.parse(line.slice(6)));
      }
    } catch {
      // Whatever broke the stream, the remedy is to connect again.
    }
    connected(false);
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

const visible = () =>
  document.hidden &&
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}
