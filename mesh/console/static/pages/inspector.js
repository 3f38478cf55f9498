// The chosen row: an attempt's input, output and error, or what a command has changed.

import { download, jobPath } from "../api.js";
import { tell } from "../dialogs.js";
import { h } from "../dom.js";
import { duration, visible } from "../format.js";
import { ago, at, badge, block, button, card, code, facts, jobLink, notice, value } from "../widgets.js";
import { lasted, nameOf } from "./waterfall.js";

export const saving = (name, path, query) => () =>
  download(name, path, query).catch((error) => tell(error.message, "bad"));

const errorBlocks = (error, save) => [
  notice("bad", `Error ${error.code}`, h("span.message", visible(error.message, "\n\t"))),
  error.data && value("Error data", error.data, save),
  error.stack && block("Stack", visible(error.stack, "\n\t")),
];

/** `jumpTo` chooses a row of the trace, and turns to its page. */
export function inspector(frame, choose, jumpTo) {
  const { app, item: id } = frame.route;
  const path = jobPath(app, id);
  let shown, version;

  // A result's values are fetched once. Only a retry, or a move to another version, adds to its row.
  const isFinal = ({ ended, retry_at: retry, later }) => ended && (!retry || later);

  async function load(get, number, job) {
    if (number === null) shown = null;
    else if (shown?.attempt.number !== number || !isFinal(shown.attempt) || version !== job.version) {
      shown = await get(`${path}/view/attempts/${number}`).catch((error) => {
        if (error.status !== 404 && error.status !== 400) throw error;
        return null;
      });
      version = job.version;
    }
  }

  const closeButton = () => button("Close", () => choose(null), { class: "small" });

  /** Of a failed step that the history no longer holds, only the job's error is left. */
  const prunedCard = ({ activity, error }) => card(visible(nameOf({ activity, index: null })), [badge("failed"), closeButton()],
    h("div.body", errorBlocks(error, saving("job.json", path)), h("p.faint", "The history no longer holds this step's input.")));

  function attemptCard({ now, failed_step: failed }) {
    if (!shown) return null;
    const { attempt, input, signal, output, answer, previous, rename, skip, merged, config } = shown;
    const error = shown.error ?? (attempt.number === failed?.attempt && failed.error);
    const save = (event) => saving(`event-${event}.json`, `${path}/history`, { after: event - 1, limit: 1 });
    const turn = (label, number) => number && button(label, () => (attempt.parent ? choose : jumpTo)(number), { class: "link" });
    return card(visible(nameOf(attempt)), [badge(attempt.state), closeButton()],
      h("div.body", { key: attempt.number },
        facts(
          attempt.topic && ["Topic", code(attempt.topic)],
          attempt.former && ["Called then", code(attempt.former)],
          previous && ["From version", visible(previous)],
          attempt.version && ["To version", visible(attempt.version)],
          attempt.round !== null && ["Round", attempt.round],
          attempt.topic && ["Attempt", attempt.attempt],
          [attempt.activity ? "Began" : "Time", at(attempt.began)],
          attempt.activity && attempt.ended && ["Ended", at(attempt.ended)],
          attempt.activity && ["Duration", duration(lasted(attempt, now))],
          attempt.child && ["Child job", jobLink(app, attempt.child)],
          new Date(attempt.retry_at) > now && ["Retry", ago(attempt.retry_at)]),
        (attempt.earlier || attempt.later) && h("p.turns", turn("Previous attempt", attempt.earlier), turn("Next attempt", attempt.later)),
        rename?.length > 0 && block("Renamed", visible(rename.map((pair) => pair.join(" → ")).join("\n"), "\n")),
        skip?.length > 0 && block("Allowed to be skipped", visible(skip.join("\n"), "\n")),
        merged && value("Merged into job data", merged, save(attempt.number)),
        config && value("New settings", config, save(attempt.number)),
        error && attempt.state !== "failed" && h("p", "The job failed in a condition or reply that follows this result."),
        error && errorBlocks(error, save(attempt.last)),
        input && value("Input", input, save(attempt.number)),
        signal && value("Signal", signal, save(attempt.signalled)),
        output && value(attempt.ended ? "Output" : "Latest report", output, save(attempt.last)),
        answer && value("Answer", answer, save(attempt.replied))));
  }

  return { load, attemptCard, prunedCard, get attempt() { return shown?.attempt ?? null; } };
}
