// One job, live.

import { call, jobPath, segment } from "../api.js";
import { closeDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { capitalised, duration, number, visible } from "../format.js";
import { drawGraph } from "../graph.js";
import { href } from "../routes.js";
import { ago, at, badge, button, card, code, empty, facts, heading, jobLink, notice, offsetPager, value } from "../widgets.js";
import { childList } from "./children.js";
import { liveOutput } from "./chunks.js";
import { commandButtons } from "./commands.js";
import { inboxLists } from "./inbox.js";
import { inspector, saving } from "./inspector.js";
import { itemList } from "./items.js";
import { jumpForm } from "./jump.js";
import { waitsNotice } from "./waits.js";
import { activityOf, waterfall } from "./waterfall.js";

const ROWS = 50;

export function jobPage(frame) {
  const { app, item: id } = frame.route;
  const path = jobPath(app, id);
  const details = inspector(frame, choose, jumpTo);
  const items = itemList(frame, choose);
  const children = childList(frame);
  const inbox = inboxLists(frame, jumpTo);
  const output = liveOutput(frame);
  let job, graph, version, rows, activity, chosen, offset, unrevealed, wantsLatest;
  // Until the user chooses something else, the page shows the step that failed.
  let showsFailure;

  function readAddress() {
    chosen = unrevealed = Number(frame.route.query.get("attempt")) || null;
    [activity, offset, wantsLatest, showsFailure] = [null, null, false, chosen === null];
    items.reset();
  }

  const writeAddress = (attempt) => history.replaceState(null, "", href(app, "jobs", id, { attempt }));

  function choose(attempt) {
    [chosen, showsFailure] = [attempt, false];
    writeAddress(attempt);
    // Paging stops following the newest rows, so that the chosen one stays in sight.
    if (attempt && attempt !== unrevealed && rows.total > ROWS) offset ??= rows.offset;
    frame.refresh();
  }

  /** Chooses a row that may be on another page of the trace, or that its filter may hide. */
  function jumpTo(attempt, only = null) {
    [activity, offset, unrevealed] = [only, null, attempt];
    choose(attempt);
  }

  /** A round that was rewound has run more than once. This goes to the first step of its latest run. */
  async function goToRound(round) {
    const { attempts } = await call("GET", `${path}/view/attempts`, { query: { activity, round } });
    const first = attempts.findLast((each) => each.activity === attempts[0].activity && each.earlier === null);
    if (first) jumpTo(first.number, activity);
    return Boolean(first);
  }

  function chooseActivity(name) {
    activity = name === activity ? null : name;
    [offset, wantsLatest, showsFailure] = [null, activity !== null, false];
    if (wantsLatest) writeAddress(null);
    frame.refresh();
  }

  async function load(get) {
    const next = await get(`${path}/view`);
    if (version !== next.version || graph.topic !== next.topic) {
      const { graphs } = await get(`apps/${segment(app)}/flows/${segment(next.version)}`);
      [graph, version] = [graphs.find((each) => each.topic === next.topic), next.version];
    }
    // The id has passed to another job, which is not the one that a dialog asked about.
    if (job && job.created !== next.created) closeDialog();
    job = next;
    output.follow(job);
    const failed = job.failed_step?.attempt ?? null;
    if (showsFailure && chosen !== failed) [chosen, unrevealed, offset] = [failed, failed, null];
    rows = await get(`${path}/view/attempts`, { activity, offset, around: unrevealed, limit: ROWS });
    if (unrevealed && rows.offset + ROWS < rows.total) offset = rows.offset;
    if (!job.is_behind) unrevealed = null;
    if (wantsLatest) [chosen, wantsLatest] = [rows.attempts.at(-1)?.number ?? null, false];
    await details.load(get, chosen, job);
    await items.load(get, details.attempt);
    await inbox.load(get, job);
    if (graph.activities.some((each) => each.starts_jobs)) await children.load(get);
  }

  const isOver = () => !["running", "paused"].includes(job.status);
  const progressOf = (name) => job.activities.find((each) => each.id === name);
  const isInFinally = () => job.ending?.doing === "running its finally";

  const view = () => [
    h("nav.crumbs", { "aria-label": "Breadcrumb" },
      h("a", { href: href(app, "jobs") }, "Jobs"), "/",
      h("a", { href: href(app, "jobs", null, { flow: job.topic }) }, visible(job.topic))),
    heading([code(id), h("span", { "aria-live": "polite" }, badge(job.is_undoing && !isInFinally() ? "undoing" : job.status))],
      commandButtons(frame, job, details.attempt?.activity, details.attempt)),
    summary(),
    h("div.notices", job.error && failure(), job.waits.length > 0 && waitsNotice(app, job.waits)),
    h("section.card", { "aria-label": "Graph" },
      drawGraph(graph, { about, selected: activity, onselect: chooseActivity, inSight: centre() })),
    h("div.split",
      h("div.pile", traceCard(), items.view(job.now), inbox.view(), children.view()),
      h("div.pile", output.view(job, details.attempt), stepCard(), dataCard())),
  ];

  /** The activity that a large graph opens on. */
  const centre = () => job.failed_step ? activityOf(job.failed_step.activity) : job.waits.find((each) => each.activity)?.activity;

  const stepCard = () =>
    showsFailure && job.failed_step?.attempt === null ? details.prunedCard(job.failed_step) : details.attemptCard(job);

  const summary = () => facts(
    ["Flow", h("a", { href: href(app, "flows", null, { version: job.version, flow: job.topic }) }, visible(job.topic))],
    ["Version", visible(job.version)],
    ["Started", at(job.created)],
    job.ended && ["Ended", at(job.ended)],
    ["Duration", duration(new Date(job.ended ?? job.now) - new Date(job.created))],
    job.generation > 0 && ["Retries and rewinds", job.generation],
    job.expires && ["Expires", ago(job.expires)],
    job.parent !== null && ["Parent", jobLink(app, job.parent)],
    job.trace_id && ["Trace", job.trace_url
      ? h("a", { href: job.trace_url, target: "_blank", rel: "noreferrer" }, "Open in the trace viewer")
      : code(job.trace_id)],
  );

  function failure() {
    const { code, message, activity } = job.error;
    const title = `${capitalised(job.status)}${activity ? ` at ${activity}` : ""} with code ${code}`;
    return notice(job.status === "failed" ? "bad" : "halt", title, h("span.message", visible(message, "\n\t")));
  }

  function about(name) {
    const { state, began, runs, retries, items, undo } = progressOf(name) ?? { state: "unknown" };
    const isUndone = undo?.state === "succeeded" && state === "succeeded" && new Date(undo.began) >= new Date(began);
    const done = items && items.succeeded + items.failed;
    const notes = [
      state === "unknown" && "history pruned",
      runs > 1 && `×${number(runs)}`,
      items && `${number(done)}/${number(items.total)}`,
      items?.failed && `${number(items.failed)} failed`,
      !items && !isUndone && retries && `attempt ${retries + 1}`,
      isUndone ? "undone" : undo && undo.state !== "succeeded" && `undo ${undo.state}`,
    ];
    return {
      state: job.failed_step?.activity === name ? "failed" : isUndone ? "undone" : state,
      note: notes.filter(Boolean).join(" · "),
      done: items && !isOver() && done < items.total ? done / items.total : null,
    };
  }

  function traceCard() {
    const go = (to) => {
      offset = to + ROWS >= rows.total ? null : to;
      frame.refresh();
    };
    return card("Trace",
      [
        !details.attempt && rows.total > 0 && h("span.faint", "Choose a step to see its input and output"),
        job.is_behind && h("span.faint", "Reading a long history…"),
        job.is_partial && h("span.faint", "The oldest steps and items are no longer kept"),
        graph.activities.some((each) => each.is_loop) && jumpForm("round", goToRound),
        rows.offset > ROWS && button("First steps", () => go(0), { class: "small" }),
        rows.offset + ROWS < rows.total && button("Latest steps", () => go(rows.total), { class: "small" }),
        activity && button(`Only ${activity} ×`, () => chooseActivity(activity), { class: "chip", title: "Show all activities" }),
      ],
      rows.attempts.length
        ? waterfall(rows.attempts, { now: job.now, selected: details.attempt?.parent ?? chosen, onselect: (each) => choose(each.number) })
        : empty(activity ? `The history has no step of ${activity}` : "Nothing has run yet"),
      offsetPager(rows, ROWS, go));
  }

  function dataCard() {
    const save = saving("job.json", path);
    return card("Data", button("Download", save, { class: "small" }), h("div.body",
      value("Job data", job.data, save),
      value("Start data", job.input, save),
      job.config.text !== "{}" && value("Settings", job.config, save)));
  }

  return { get every() { return job && isOver() && !job.is_behind ? 3000 : 700; }, readAddress, load, view };
}
