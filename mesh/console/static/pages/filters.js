// The filters of the Jobs page. The URL holds them, and each one there is shown and can be removed.

import { call, segment } from "../api.js";
import { h } from "../dom.js";
import { capitalised, shortened, stamp, visible } from "../format.js";
import { href } from "../routes.js";
import { STATUSES, button, code, segments, select } from "../widgets.js";

const PAGING = ["after", "limit", "count"];
const PERIODS = new Map([["", "Any time"], ["15m", "Last 15 minutes"], ["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"]]);
const ORDERS = new Map([["", "By start time"], ["ended", "By end time"]]);
const BOXES = {
  id_prefix: "Job id begins with",
  attribute: "Attribute",
  activity: "At activity",
  waiting_topic: "Waits for topic",
  failed_activity: "Failed at",
  error_code: "Error code",
};
const LABELS = new Map(Object.entries({ ...BOXES, parent: "Child of", failure: "Failure group" }));
const INSTANT = /^\d{4}-\d\d-\d\dT.+(Z|[+-]\d\d:\d\d)$/;

/** As the API reads them: the last value counts, of each filter and of each attribute. */
function filtersOf(query) {
  const pairs = [...query].filter(([name, value]) => value !== "" && !PAGING.includes(name));
  const attributes = new Map(pairs.filter(([name]) => name === "attribute").map(([, pair]) => [pair.split("=")[0], pair]));
  return { ...Object.fromEntries(pairs), ...(attributes.size && { attribute: [...attributes.values()] }) };
}

const eachOf = (filters) => Object.entries(filters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));

/** By id. A group whose jobs were all retried leaves the overview, and keeps its words here. */
const groups = new Map();

function inWords(filters, { failures }, [name, value]) {
  const listed = name === "failure" && failures.find((each) => each.id === value);
  if (listed) groups.set(value, listed);
  const group = name === "failure" && groups.get(value);
  if (group) return ["Failure group: ", code(`${group.flow}${group.activity ? ` at ${group.activity}` : ""}, ${group.code} ${shortened(group.message)}`)];
  if (name !== "since" && name !== "until") return [`${LABELS.get(name) ?? visible(capitalised(name || "?"))}: `, code(value)];
  const time = INSTANT.test(value) && Date.parse(value) ? stamp(value) : value;
  return [`${filters.order === "ended" ? "Ended" : "Started"} ${name === "since" ? "since" : "before"}: `, code(time)];
}

const trimmed = (name, text) => (name === "attribute" ? text.replace(/\s*=\s*/, "=") : text).trim();

/** Spaces around a pasted id or attribute are dropped, unless some job really has them. */
async function meant(app, name, text) {
  const bare = trimmed(name, text);
  const spaced = name === "id_prefix" || name === "attribute" ? new Set([text, text.trimEnd(), text.trimStart()]) : [];
  for (const each of spaced) {
    if (each === bare || each === "") continue;
    const found = await call("GET", `apps/${segment(app)}/jobs`, { query: { [name]: each, limit: 1 } }).catch(() => null);
    if (found?.jobs.length) return each;
  }
  return bare;
}

/** `overview()` gives the app's latest, which knows its flows, versions and groups of failures. */
export function filterForm(frame, overview) {
  const { app } = frame.route;
  const applied = () => filtersOf(frame.route.query);
  const given = (name) => applied()[name] ?? "";
  const inBox = (name) => (name === "attribute" ? "" : given(name));
  let typed = {};
  let typedOn, latest;

  const unsent = () => (typedOn === frame.route ? Object.entries(typed).filter(([name, text]) => text !== inBox(name)) : []);

  /** Whatever sends the search, the text in the boxes goes with it. */
  async function change(changes = {}) {
    const { route } = frame;
    const texts = Promise.all(unsent().map(async ([name, text]) => [name, await meant(app, name, text)]));
    latest = texts;
    const { attribute, ...others } = Object.fromEntries(await texts);
    if (latest !== texts || route !== frame.route) return;
    const next = { ...applied(), ...others, ...changes };
    typed = {};
    frame.go(filtersOf(eachOf({ ...next, attribute: [...(next.attribute ?? []), attribute ?? ""] })));
    frame.draw();
  }

  function box(name, placeholder) {
    const oninput = (event) => {
      typed = { ...Object.fromEntries(unsent()), [name]: event.target.value };
      typedOn = frame.route;
      frame.draw();
    };
    const value = new Map(unsent()).get(name) ?? inBox(name);
    return h("label.field", { class: name }, h("span", BOXES[name]),
      h("input", { type: "search", value, placeholder, oninput, autocomplete: "off", spellcheck: "false" }));
  }

  /** A box would hide the spaces at the ends of its text, and drop a line break. */
  function hasControl(name, value) {
    if (name === "attribute") return false;
    if (Object.hasOwn(BOXES, name)) return visible(value).trim() === value;
    if (name === "status") return STATUSES.includes(value);
    if (name === "since") return PERIODS.has(value);
    if (name === "order") return ORDERS.has(value) || value === "created";
    return name === "flow" || name === "version" || (name === "retrying" && value === "true");
  }

  function chip([name, value]) {
    const without = { [name]: name === "attribute" ? given(name).filter((each) => each !== value) : "" };
    return button([h("span", inWords(applied(), overview(), [name, value])), " ×"], () => change(without),
      { key: `${name}=${value}`, class: "chip", title: "Remove this filter" });
  }

  function view() {
    const counts = overview().flows;
    const flows = [...new Set(Object.values(counts).flatMap(Object.keys))].sort();
    const choice = (name, label, options, value = given(name)) => select(label, value, options, (chosen) => change({ [name]: chosen }));
    const onsubmit = (event) => {
      event.preventDefault();
      change();
    };
    const [filters, since, prefix] = [eachOf(applied()), given("since"), given("id_prefix")];
    const periods = PERIODS.has(since) ? [...PERIODS] : [...PERIODS, [since, "Another time"]];
    return h("form.filters", { onsubmit, role: "search" },
      h("div.row",
        segments("Status", given("status"), [["", "All"], ...STATUSES.map((each) => [each, capitalised(each)])], (status) => change({ status })),
        choice("flow", "Flow", [["", "All flows"], ...flows]),
        choice("version", "Version", [["", "All versions"], ...Object.keys(counts)]),
        choice("order", "Order", [...ORDERS], given("order").replace(/^created$/, "")),
        choice("since", given("order") === "ended" ? "Ended" : "Started", periods),
        h("label.check",
          h("input", { type: "checkbox", checked: given("retrying") === "true", onchange: (event) => change({ retrying: event.target.checked ? "true" : "" }) }),
          "Retrying a step")),
      h("div.boxes",
        Object.keys(BOXES).map((name) => box(name, name === "attribute" ? "name=value" : null)),
        h("button", { class: unsent().length ? "primary" : null }, "Search")),
      (filters.length > 0 || unsent().length > 0) && h("div.row",
        filters.filter((each) => !hasControl(...each)).map(chip),
        prefix !== prefix.trim() && button("Search without the spaces", () => change({ id_prefix: prefix.trim() }), { class: "link" }),
        unsent().length > 0 && h("span.faint", "Press Enter to search for what you have typed."),
        h("a", { href: href(app, "jobs"), onclick: clear }, "Clear filters")));
  }

  function clear() {
    typed = {};
    frame.draw();
  }

  const describe = () => eachOf(applied()).map((each) => h("li", inWords(applied(), overview(), each)));

  return { applied, change, describe, view, get hasUnsent() { return unsent().length > 0; } };
}
