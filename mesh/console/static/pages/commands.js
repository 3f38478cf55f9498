// What can be done to a job from its page.

import { call, jobPath, segment } from "../api.js";
import { ask, check, field, jsonField, tell } from "../dialogs.js";
import { h } from "../dom.js";
import { href } from "../routes.js";
import { button, select } from "../widgets.js";

export function commandButtons(frame, job, chosenActivity) {
  const { app } = frame.route;
  const path = jobPath(app, job.id);
  const may = (name) => job.commands.includes(name);
  const reporting = (action) => () => action().catch((error) => tell(error.message, "bad"));

  async function command(name, done, body) {
    await call("POST", `${path}/${name}`, { body });
    tell(done);
    frame.refresh();
  }

  function signal() {
    const { signals } = job;
    let wait = signals[0];
    const choose = (index) => {
      wait = signals[index];
      document.querySelector("dialog textarea").value = wait.example;
    };
    const waits = signals.map((each, index) => [String(index), `${each.topic}, at ${each.activity}`]);
    ask({
      title: "Send a signal",
      text: "It goes to whichever job waits for these values, so keep the fields that are matched.",
      fields: [field("Topic", select(null, "0", waits, choose)), jsonField("Payload", wait.example)],
      verb: "Send",
      async submit({ json }) {
        await call("POST", `apps/${segment(app)}/signal/${segment(wait.topic)}`, { body: json.value });
        tell("The signal was sent.");
        frame.refresh();
      },
    });
  }

  async function retry() {
    const { versions } = await call("GET", `apps/${segment(app)}`);
    ask({
      title: "Retry this job",
      text: "It goes on from where it stopped. Finished steps are kept, and undone ones run again.",
      fields: field("Version", select(null, job.version, versions, null, { name: "version" })),
      verb: "Retry",
      submit: ({ version }) =>
        command("retry", "The job is being retried.", version.value === job.version ? {} : { version: version.value }),
    });
  }

  function rewind() {
    const ran = job.activities.filter((each) => each.runs && each.type !== "trigger" && each.state !== "pending").map((each) => each.id);
    const to = ran.includes(chosenActivity) ? chosenActivity : "";
    ask({
      title: "Rewind this job?",
      text: "Results from that point on are discarded, and those steps run again, with all their effects.",
      fields: [
        field("Run again from", select(null, to, [["", "The start"], ...ran], null, { name: "to" })),
        check("signals", "Deliver again the signals that it has received since"),
      ],
      verb: "Rewind",
      destroys: true,
      submit: ({ to, signals }) => command("rewind", "The job was rewound.", { to: to.value || null, signals: signals.checked }),
    });
  }

  const interrupt = () => ask({
    title: "Interrupt this job?",
    text: "It stops, and ends as interrupted.",
    fields: [
      field("Reason", h("input", { name: "reason", placeholder: "Optional", autocomplete: "off" })),
      check("undo", "Undo the steps that have succeeded"),
      check("descend", "Interrupt the child jobs that it awaits"),
    ],
    verb: "Interrupt",
    destroys: true,
    submit: ({ reason, undo, descend }) =>
      command("interrupt", "The job was interrupted.", { reason: reason.value || null, undo: undo.checked, descend: descend.checked }),
  });

  const remove = () => ask({
    title: "Delete this job?",
    text: "Its data and history cannot be brought back, and its id becomes free.",
    verb: "Delete",
    destroys: true,
    async submit() {
      await call("DELETE", path);
      tell("The job was deleted.");
      location.hash = href(app, "jobs");
    },
  });

  const isPaused = job.status === "paused";
  const toggle = () => (isPaused ? command("resume", "The job goes on.") : command("pause", "The job is paused."));
  return [
    job.signals.length > 0 && button("Signal", signal, { class: "primary" }),
    may("retry") && button("Retry", reporting(retry), { class: "primary" }),
    (isPaused || may("pause")) && button(isPaused ? "Resume" : "Pause", reporting(toggle)),
    may("rewind") && button("Rewind", rewind),
    may("interrupt") && button("Interrupt", interrupt, { class: "warns" }),
    !may("interrupt") && button("Delete", remove, { class: "warns" }),
  ];
}
