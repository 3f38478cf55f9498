// How an app is doing.

import { call, segment } from "../api.js";
import { ask, tell } from "../dialogs.js";
import { h } from "../dom.js";
import { capitalised, counted, duration, number, visible } from "../format.js";
import { href } from "../routes.js";
import {
  STATUSES, ago, at, badge, block, button, card, code, empty, heading, jobLink, mark, notice,
  pager, segments, table,
} from "../widgets.js";
import { chart, legend } from "./rates.js";
import { startButton } from "./start.js";

const BUCKETS = new Map([["1h", ["1m", "minute"]], ["6h", ["5m", "5 minutes"]], ["24h", ["30m", "30 minutes"]], ["7d", ["3h", "3 hours"]]]);
const LETTERS = 5;
const QUEUES = 8;

export function overviewPage(frame) {
  const { app } = frame.route;
  const base = `apps/${segment(app)}`;
  const period = () => (BUCKETS.has(frame.route.query.get("period")) ? frame.route.query.get("period") : "1h");
  const letterPages = [];
  let overview, status, failures, schedules, letters;
  let showsAllQueues = false;

  async function load(get) {
    [overview, status, { jobs: failures }, schedules] = await Promise.all([
      get(`${base}/overview`, { since: period(), bucket: BUCKETS.get(period())[0] }),
      get(`${base}/status`),
      get(`${base}/jobs`, { status: "failed", limit: 5 }),
      get(`${base}/schedules`),
    ]);
    letters = await get(`${base}/dead-letters`, { after: letterPages.at(-1), limit: LETTERS + 1 });
  }

  const view = () => [
    heading("Overview", startButton(app)),
    h("div.notices", warnings()),
    h("div.tiles", STATUSES.map((name) => h("a.tile", { href: href(app, "jobs", null, { status: name }) },
      h("span", mark(name), capitalised(name)), h("b", number(overview.statuses[name]))))),
    card(`Jobs per ${BUCKETS.get(period())[1]}`,
      [legend(overview.rates), segments("Period", period(), [...BUCKETS.keys()].map((each) => [each, each]), (each) => frame.go({ period: each }))],
      chart(overview.rates)),
    h("div.halves",
      h("div.pile", failuresCard(), lettersCard(), schedulesCard()),
      h("div.pile", queuesCard(), processesCard())),
  ];

  function warnings() {
    const struggling = status.processes.find((each) => each.write_retries.pending);
    return [
      !status.processes.some((each) => each.router) &&
        notice("wait", "No router is running.", h("span", "Jobs are stored, and wait until you run ", h("code", "mesh serve"), ".")),
      status.unserved.length > 0 &&
        notice("bad", `${counted(status.unserved.length, "topic")} with tasks and no worker:`, status.unserved.slice(0, 20).map(code)),
      struggling &&
        notice("wait", `${visible(struggling.worker_id)} is retrying writes.`, visible(struggling.write_retries.latest[0]?.cause ?? "")),
    ];
  }

  function failuresCard() {
    const rows = failures.map((job) => {
      const cause = visible(`${job.error.code} ${job.error.message.slice(0, 300)}`);
      return [job.id, jobLink(app, job.id), h("span", { title: cause }, cause), ago(job.ended ?? job.updated)];
    });
    return card("Failures", rows.length > 0 && h("a", { href: href(app, "jobs", null, { status: "failed" }) }, "All failed jobs"),
      rows.length ? table([["Job", "short"], ["Error", "fills"], ["Failed", "right"]], rows) : empty("No job has failed"));
  }

  function queuesCard() {
    const served = new Set(status.processes.filter((each) => each.state !== "stopped").flatMap((each) => each.topics));
    const routers = status.processes.some((each) => each.router);
    const state = ({ topic, depth }) => {
      const throttle = Object.hasOwn(status.throttles, topic) ? status.throttles[topic] : {};
      if (topic === null) return routers ? "Served" : h("span.faint", "No router");
      if (throttle.paused) return badge("paused");
      if (status.unserved.includes(topic)) return badge("no worker");
      if (throttle.rate) return `At most ${throttle.rate}/s`;
      return served.has(topic) || depth ? "Served" : h("span.faint", "No worker seen");
    };
    const queues = status.queues
      .filter((each) => each.depth || !["high", "low"].includes(each.priority))
      .sort((a, b) => (b.topic === null) - (a.topic === null) || (b.depth > 0) - (a.depth > 0));
    const rows = queues.slice(0, showsAllQueues ? Infinity : QUEUES).map((queue) => [
      `${queue.priority}.${queue.topic}`,
      queue.topic === null ? "Routers" : [code(queue.topic), queue.priority !== "normal" && h("span.tag", queue.priority)],
      state(queue),
      h("span", { class: queue.depth ? null : "faint" }, number(queue.depth)),
      queue.oldest_seconds === null ? h("span.faint", "–") : duration(queue.oldest_seconds * 1000),
    ]);
    const toggle = () => {
      showsAllQueues = !showsAllQueues;
      frame.draw();
    };
    return card("Queues", queues.length > QUEUES && button(showsAllQueues ? "Show fewer" : `Show all ${queues.length}`, toggle, { class: "link" }),
      table([["Topic", "fills"], "State", ["Depth", "right"], ["Oldest", "right"]], rows));
  }

  function processesCard() {
    const rows = status.processes.map((each) => [
      each.worker_id,
      h("span", { title: visible(`${each.host}, process ${each.pid}`) }, code(each.worker_id)),
      each.stalled_since ? h("span", badge(each.state), " ", ago(each.stalled_since)) : badge(each.state),
      h("span", { title: each.topics.join(", ") }, [each.router && "Router", each.topics.length && counted(each.topics.length, "topic")].filter(Boolean).join(", ")),
      ...["running", "succeeded", "failed"].map((name) => (name in each.counts ? number(each.counts[name]) : "–")),
    ]);
    return card("Routers and workers", null, rows.length
      ? table([["Process", "fills"], "State", "Runs", ["Busy", "right"], ["Done", "right"], ["Failed", "right"]], rows)
      : empty("Nothing is running", "Start a router and workers with ", h("code", "mesh serve --workers workers.py"), "."));
  }

  function schedulesCard() {
    const rows = schedules.map((each) => [
      each.topic,
      h("a", { href: href(app, "jobs", null, { flow: each.topic }) }, code(each.topic)),
      [code(each.cron), h("span.tag", each.timezone)],
      each.last ? ago(each.last) : h("span.faint", "Never"),
      each.next ? ago(each.next) : h("span.faint", "Not planned"),
    ]);
    return card("Schedules", null, rows.length
      ? table([["Flow", "fills"], "Rule", ["Last", "right"], ["Next", "right"]], rows)
      : empty("No graph has a schedule"));
  }

  function lettersCard() {
    const shown = letters.slice(0, LETTERS);
    const rows = shown.map((letter) => [
      letter.id,
      button(visible(letter.reason), () => review(letter), { class: "link" }),
      ago(letter.at),
      button("Drop", () => drop(letter), { class: "small" }),
    ]);
    const turn = (change) => () => {
      change();
      frame.refresh();
    };
    return card("Dead letters", status.dead_letters > 0 && h("span.badge.bad", number(status.dead_letters)),
      rows.length ? table([["Reason", "fills"], ["Arrived", "right"], ["Action", "right"]], rows) : empty("No dead letters"),
      (letters.length > LETTERS || letterPages.length > 0) && pager("Oldest first",
        letterPages.length > 0 && turn(() => letterPages.pop()),
        letters.length > LETTERS && turn(() => letterPages.push(shown.at(-1).id))));
  }

  const act = (method, path, done) => async () => {
    await call(method, `${base}/dead-letters/${path}`);
    tell(done);
    frame.refresh();
  };

  const contents = (letter) => [
    h("p", visible(letter.reason)),
    h("p", code(letter.subject), " at ", at(letter.at)),
    letter.beginning && block("Start of the message", visible(letter.beginning, "\n\t")),
  ];

  const review = (letter) => ask({
    title: [`Dead letter ${letter.id} of `, code(app)],
    fields: () => contents(letter),
    verb: "Resend",
    submit: act("POST", `${letter.id}/resend`, "The message was sent again."),
  });

  const drop = (letter) => ask({
    title: [`Drop dead letter ${letter.id} of `, code(app), "?"],
    text: "The message cannot be brought back.",
    fields: () => contents(letter),
    verb: "Drop",
    destroys: true,
    submit: act("DELETE", letter.id, "The message was dropped."),
  });

  return { every: 3000, load, view };
}
