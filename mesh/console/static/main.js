// The frame around the pages: the token, the route, the connection, and keeping a page fresh.

import { call } from "./api.js";
import { closeDialog } from "./dialogs.js";
import { h, render } from "./dom.js";
import { capitalised, visible } from "./format.js";
import { flowsPage } from "./pages/flows.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { overviewPage } from "./pages/overview.js";
import { currentRoute, href } from "./routes.js";
import { accept, askOtherTabs, session, takeLink, token } from "./session.js";
import { drawSignIn } from "./signin.js";
import { button, empty, heading, notice, select } from "./widgets.js";

const PAGES = new Map([["overview", overviewPage], ["flows", flowsPage], ["jobs", jobsPage]]);
const THEMES = ["auto", "light", "dark"];
const PROBE_MS = 1500;
const APPS_MS = 5000;
const TROUBLES = {
  nats: ["NATS is away.", "What you see may be out of date. The console keeps trying, and no job is lost."],
  console: ["The console does not answer.", "What you see may be out of date. This page keeps trying."],
};

const root = document.getElementById("root");
let route, page, apps, problem, holder, trouble, loading, timer;
let isLoaded = false;
let appsRead = 0;

/** A page is `{ every, load(get), view() }`, and may have `readAddress()`. This is what it may use. */
const frame = {
  get route() { return route; },
  draw,
  refresh,
  go(query) { location.hash = href(route.app, route.page, route.item, query); },
};

function navigate(event) {
  // A link that brings a token leaves the page, and its form, as they were.
  if (takeLink(event?.oldURL) && route) return session.onchange();
  closeDialog();
  const before = route;
  route = currentRoute();
  if (["app", "page", "item"].some((part) => before?.[part] !== route[part])) {
    const make = route.page === "jobs" && route.item ? jobPage : PAGES.get(route.page);
    page = route.app ? make?.(frame) : null;
    [isLoaded, problem] = [false, null];
    document.title = [route.item ?? capitalised(route.page), route.app, "mesh"].filter(Boolean).join(" · ");
    scrollTo(0, 0);
  }
  page?.readAddress?.();
  draw();
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  loading?.abort();
  if (!token()) return;
  const { signal } = (loading = new AbortController());
  const get = (path, query) => call("GET", path, { query, signal });
  const isFirst = !isLoaded;
  try {
    if (!route.app || Date.now() > appsRead + APPS_MS) {
      holder = await get("token");
      accept();
      [{ apps }, appsRead] = [await get("apps"), Date.now()];
    }
    if (!currentRoute().app && apps.length) return location.replace(href(apps[0]));
    await page?.load(get);
    if (!signal.aborted) [isLoaded, problem] = [true, null];
  } catch (error) {
    if (!signal.aborted) problem = error;
  }
  if (signal.aborted) return;
  if (problem?.status === 404) closeDialog();
  draw();
  if (isFirst && document.activeElement === document.body) root.querySelector("h1")?.focus();
  timer = setTimeout(() => document.hidden || trouble || refresh(), page?.every ?? 2000);
}

/** One slow answer is not yet an outage. */
async function probe(doubt) {
  const found = await fetch("readyz", { signal: AbortSignal.timeout(5000) })
    // A proxy may answer 503 too, for a console that is away.
    .then(async (response) => (response.ok ? null : (await response.text()).startsWith("NATS") ? "nats" : "console"))
    .catch(() => "console");
  if (found !== (trouble ?? null) && (!found || found === doubt)) {
    trouble = found;
    if (trouble) loading?.abort();
    else refresh();
    draw();
  }
  setTimeout(probe, PROBE_MS, found);
}

const isReadOnly = () => holder?.power === "read";

function draw() {
  const theme = localStorage.getItem("mesh.theme") ?? "auto";
  const focused = document.activeElement;
  document.documentElement.dataset.theme = theme;
  document.documentElement.toggleAttribute("data-read-only", isReadOnly());
  render(root,
    button("Skip to the content", () => root.querySelector("h1")?.focus(), { class: "skip" }),
    bar(theme),
    h("div.trouble", { role: "alert" }, trouble && notice("wait", ...TROUBLES[trouble])),
    h("main", { key: href(route.app, route.page, route.item) }, (token() || isLoaded) && content()),
  );
  drawSignIn();
  if (!focused.isConnected) root.querySelector("h1")?.focus({ preventScroll: true });
}

function bar(theme) {
  const hasApp = holder && route.app;
  const [tone, connection] = trouble ? ["bad", "Reconnecting"] : token() ? ["good", "Live"] : ["idle", "Signed out"];
  const tab = (name) => h("a", {
    href: href(route.app, name),
    "aria-current": name === route.page && "page",
  }, capitalised(name));
  const setTheme = (chosen) => {
    localStorage.setItem("mesh.theme", chosen);
    draw();
  };
  return h("header.bar",
    h("span.brand", h("img", { src: "static/icon.svg", alt: "", width: 22, height: 22 }), "mesh"),
    hasApp && select("App", route.app, apps ?? [], (app) => (location.hash = href(app, route.page))),
    hasApp && h("nav", { "aria-label": "Pages" }, [...PAGES.keys()].map(tab)),
    isReadOnly() && h("span.badge.idle", { title: `The token ${holder.name} can change nothing.` }, "Read-only"),
    h("span.connection", { class: tone }, connection),
    select("Theme", theme, THEMES.map((each) => [each, `${capitalised(each)} theme`]), setTheme),
  );
}

function content() {
  const alone = (title, ...body) => [heading(title), h("div.card", body)];
  if (problem && (!isLoaded || problem.status === 404)) {
    const title = problem.status === 404 ? "Not found" : "Cannot show this page";
    const back = h("a", { href: problem.type === "UnknownApp" ? "#/" : href(route.app, route.page) }, "Go back");
    return alone(title, empty(visible(problem.message), route.app && back));
  }
  if (!isLoaded && trouble) return h("p.loading", "Waiting for the connection…");
  if (!isLoaded) return h("p.loading", "Loading…", h("span", "The first look at a large app builds its search index."));
  if (!route.app) {
    return alone("Welcome", empty("The server has no app yet", "Deploy a flow with ", h("code", "mesh deploy flow.yaml"), ". It will appear here."));
  }
  if (!page) return alone("Not found", empty("There is no such page", h("a", { href: href(route.app) }, "Go to the overview")));
  const stale = problem && !trouble && notice("bad", "This page is not up to date.", visible(problem.message));
  return [stale, h("div.page", page.view())];
}

session.onchange = () => {
  appsRead = 0;
  draw();
  refresh();
};
addEventListener("hashchange", navigate);
addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
probe();
if (!token()) askOtherTabs();
