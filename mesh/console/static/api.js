// Talking to the console's API.

import { refuse, token } from "./session.js";

const TEXT_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const GATEWAY_STATUSES = [502, 503, 504];

class ApiError extends Error {
  constructor(status, { type, message }) {
    super(message);
    Object.assign(this, { status, type });
  }
}

function unreachable() {
  throw new ApiError(0, { type: "Unreachable", message: "The console does not answer." });
}

/** Browsers resolve `.` and `..` in a path, even when they are percent-encoded. */
export const segment = (text) => (/^\.\.?$/.test(text) ? `=${text}` : encodeURIComponent(text));
export const jobPath = (app, id) => `apps/${segment(app)}/jobs/${segment(id)}`;

export function queryText(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null || value === "" ? [] : [[name, value]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** A `body` that is text is sent as it was typed, so that no number is rounded. */
async function send(method, path, { query, body, signal } = {}) {
  const sent = token();
  const response = await fetch(`api/${path}${queryText(query)}`, {
    method,
    signal,
    headers: { Authorization: `Bearer ${sent}` },
    body: typeof body === "object" ? JSON.stringify(body) : body,
  }).catch(unreachable);
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  // An error that is not the console's own is a proxy's.
  if (!answer?.error && GATEWAY_STATUSES.includes(response.status)) unreachable();
  const error = answer?.error ?? { message: `${response.status} ${response.statusText}`.trim() };
  if (response.status === 401) {
    refuse(sent, { isRandom: error.is_token_random });
    error.message = "The console refused the token, so nothing was done. Try again once you have signed in.";
  } else if (response.status === 403 && path === "token") refuse(sent, { limit: error.message });
  throw new ApiError(response.status, error);
}

/** Integers that a JavaScript number could not hold arrive as text. */
export async function call(method, path, options) {
  const text = await (await send(method, path, options)).text().catch(unreachable);
  const exact = text.replace(TEXT_OR_NUMBER, (each) => (/^-?\d{16,}$/.test(each) ? `"${each}"` : each));
  return text ? JSON.parse(exact) : null;
}

/** Gives `onevent` the kind and the data of each server-sent event. An `EventSource` could send no token. */
export async function readEvents(path, options, onevent) {
  const reader = (await send("GET", path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (rest + part.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const field = (name) => event.match(new RegExp(`^${name}: (.*)`, "m"))?.[1];
      const data = field("data");
      if (data) onevent(field("event") ?? "message", data);
    }
  }
}

export async function download(name, path, query) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await send("GET", path, { query })).blob());
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}
