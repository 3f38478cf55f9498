// Pages are named in the fragment: #/APP/PAGE[/ITEM]?QUERY.

import { queryText } from "./api.js";

export function href(app, page = "overview", item = null, query = {}) {
  const parts = [app, page, item].filter((part) => part != null);
  return `#/${parts.map(encodeURIComponent).join("/")}${queryText(query)}`;
}

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [app, page, item] = path.split("/").map(decoded);
  return { app, page: page || "overview", item: item || null, query: new URLSearchParams(query) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
