// The chosen attempt: its input, output and error, and the items of a fan-out.

import { download, jobPath } from "../api.js";
import { tell } from "../dialogs.js";
import { h } from "../dom.js";
import { duration, visible } from "../format.js";
import { ago, at, badge, block, button, card, code, facts, jobLink, notice, offsetPager, segments, value } from "../widgets.js";
import { lasted, nameOf, waterfall } from "./waterfall.js";

const ITEMS = 20;

export const saving = (name, path, query) => () =>
  download(name, path, query).catch((error) => tell(error.message, "bad"));

export const errorBlocks = (error, save) => [
  notice("bad", `Error ${error.code}`, h("span.message", visible(error.message, "\n\t"))),
  error.data && value("Error data", error.data, save),
  error.stack && block("Stack", visible(error.stack, "\n\t")),
];

export function inspector(frame, choose) {
  const { app, item: id } = frame.route;
  const path = jobPath(app, id);
  let shown, items, parent;
  let filter = { state: "", offset: 0 };

  async function load(get, number) {
    if (number === null) shown = null;
    // A result is final, so its values are fetched once.
    else if (shown?.attempt.number !== number || !shown.attempt.ended) {
      shown = await get(`${path}/view/attempts/${number}`).catch((error) => {
        if (error.status !== 404 && error.status !== 400) throw error;
        return null;
      });
    }
    const each = shown && (shown.attempt.is_each ? shown.attempt.number : shown.attempt.parent);
    if (each !== parent) [parent, filter] = [each, { state: "", offset: 0 }];
    items = parent && (await get(`${path}/view/attempts`, { parent, limit: ITEMS, ...filter }));
  }

  const closeButton = () => button("Close", () => choose(null), { class: "small" });

  /** Of a failed step that the history no longer holds, only the job's error is left. */
  const prunedCard = ({ activity, error }) => card(visible(nameOf({ activity, index: null })), [badge("failed"), closeButton()],
    h("div.body", errorBlocks(error, saving("job.json", path)), h("p.faint", "The history no longer holds this step's input.")));

  function attemptCard({ now, failed_step: failed }) {
    if (!shown) return null;
    const { attempt, input, signal, output } = shown;
    const error = shown.error ?? (attempt.number === failed?.attempt && failed.error);
    const save = (event) => saving(`event-${event}.json`, `${path}/history`, { after: event - 1, limit: 1 });
    return card(visible(nameOf(attempt)), [badge(attempt.state), closeButton()],
      h("div.body", { key: attempt.number },
        facts(
          attempt.topic && ["Topic", code(attempt.topic)],
          attempt.round !== null && ["Round", attempt.round],
          attempt.topic && ["Attempt", attempt.attempt],
          ["Began", at(attempt.began)],
          attempt.activity && ["Duration", duration(lasted(attempt, now))],
          attempt.child && ["Child job", jobLink(app, attempt.child)],
          new Date(attempt.retry_at) > now && ["Retry", ago(attempt.retry_at)]),
        error && attempt.state !== "failed" && h("p", "The job failed in a condition that follows this result."),
        error && errorBlocks(error, save(attempt.last)),
        input && value("Input", input, save(attempt.number)),
        signal && value("Signal", signal, save(attempt.signalled)),
        output && value(attempt.ended ? "Output" : "Latest report", output, save(attempt.last))));
  }

  function itemsCard(now) {
    if (!items) return null;
    const show = (changes) => {
      filter = { ...filter, ...changes };
      frame.refresh();
    };
    const states = [["", "All"], ["running", "Running"], ["failed", "Failed"]];
    return card("Items", segments("State of the items", filter.state, states, (state) => show({ state, offset: 0 })),
      items.attempts.length
        ? waterfall(items.attempts.map((each) => ({ ...each, round: null })), { now, selected: shown?.attempt.number, onselect: (each) => choose(each.number) })
        : h("div.empty", h("p", `No ${filter.state} items`)),
      offsetPager(items, ITEMS, (offset) => show({ offset })));
  }

  return { load, attemptCard, prunedCard, itemsCard, get attempt() { return shown?.attempt; } };
}
