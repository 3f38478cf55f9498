// What can be done to a job from its page.

import { call, jobPath, segment } from "../api.js";
import { ask, tell } from "../dialogs.js";
import { h } from "../dom.js";
import { shortened } from "../format.js";
import { check, field, jsonField, randomId } from "../forms.js";
import { href } from "../routes.js";
import { button, code, notice, select } from "../widgets.js";

export function commandButtons(frame, job, chosenActivity) {
  const { app } = frame.route;
  const path = jobPath(app, job.id);
  const may = (name) => job.commands.includes(name);
  const question = (verb) => [`${verb} job `, code(job.id), "?"];
  const report = (done) => tell(`Job ${shortened(job.id)} ${done}.`);
  const reporting = (action) => () => action().catch((error) => tell(error.message, "bad"));

  async function command(name, done, body) {
    await call("POST", `${path}/${name}`, { body });
    report(done);
    frame.refresh();
  }

  async function signalForm() {
    const waits = await call("GET", `${path}/view/signals`);
    if (!waits.length) throw new Error(`Job ${shortened(job.id)} no longer waits for a signal.`);
    const choices = waits.map((each, index) => [String(index), `${each.topic}, at ${each.activity}`]);
    // A payload keeps its id, so one that is sent again after a lost answer counts once.
    const ids = new Map();
    let wait = waits[0];
    const choose = (index, { json }) => {
      wait = waits[index];
      json.value = wait.form.text;
    };
    const toMatch = ({ field, value, is_cut }) =>
      notice("wait", "Fill in what is matched:", h("span", code(field), is_cut ? " begins with " : " must be ", code(value)));
    return {
      title: ["Send a signal for job ", code(job.id)],
      text: "It goes to whichever job waits for these values, so keep the fields that are matched.",
      fields: () => [
        field("Topic", select(null, "0", choices, choose)),
        jsonField("Payload", waits[0].form.text, wait.form),
        wait.unfilled.map(toMatch),
      ],
      verb: "Send",
      async submit({ json: { value: body } }) {
        if (!ids.has(body)) ids.set(body, randomId());
        await call("POST", `apps/${segment(app)}/signal/${segment(wait.topic)}`, { query: { id: ids.get(body) }, body });
        tell("The signal was sent.");
        frame.refresh();
      },
    };
  }

  async function retryForm() {
    const { versions } = await call("GET", `apps/${segment(app)}`);
    return {
      title: question("Retry"),
      text: "It goes on from where it stopped. Finished steps are kept, and undone ones run again.",
      fields: () => field("Version", select(null, job.version, versions, null, { name: "version" })),
      verb: "Retry",
      submit: ({ version }) =>
        command("retry", "is being retried", version.value === job.version ? {} : { version: version.value }),
    };
  }

  function rewind() {
    const ran = job.activities.filter((each) => each.runs && each.type !== "trigger" && each.state !== "pending").map((each) => each.id);
    const to = ran.includes(chosenActivity) ? chosenActivity : "";
    ask({
      title: question("Rewind"),
      text: "Results from that point on are discarded, and those steps run again, with all their effects.",
      fields: () => [
        field("Run again from", select(null, to, [["", "The start"], ...ran], null, { name: "to" })),
        check("signals", "Deliver again the signals that it has received since"),
      ],
      verb: "Rewind",
      destroys: true,
      submit: ({ to, signals }) => command("rewind", "was rewound", { to: to.value || null, signals: signals.checked }),
    });
  }

  const interrupt = () => ask({
    title: question("Interrupt"),
    text: "It stops, and ends as interrupted.",
    fields: () => [
      field("Reason", h("input", { name: "reason", placeholder: "Optional", autocomplete: "off" })),
      check("undo", "Undo the steps that have succeeded"),
      check("descend", "Interrupt the child jobs that it awaits"),
    ],
    verb: "Interrupt",
    destroys: true,
    submit: ({ reason, undo, descend }) =>
      command("interrupt", "was interrupted", { reason: reason.value || null, undo: undo.checked, descend: descend.checked }),
  });

  const remove = () => ask({
    title: question("Delete"),
    text: "Its data and history cannot be brought back, and its id becomes free.",
    verb: "Delete",
    destroys: true,
    async submit() {
      await call("DELETE", path);
      report("was deleted");
      return href(app, "jobs");
    },
  });

  const isPaused = job.status === "paused";
  const toggle = () => (isPaused ? command("resume", "goes on") : command("pause", "is paused"));
  return [
    job.takes_signal && button("Signal", () => ask(signalForm()), { class: "primary" }),
    may("retry") && button("Retry", () => ask(retryForm()), { class: "primary" }),
    (isPaused || may("pause")) && button(isPaused ? "Resume" : "Pause", reporting(toggle)),
    may("rewind") && button("Rewind", rewind),
    may("interrupt") && button("Interrupt", interrupt, { class: "warns" }),
    !may("interrupt") && button("Delete", remove, { class: "warns" }),
  ];
}
