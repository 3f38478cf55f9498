// Starting a job, from any page.

import { call, segment } from "../api.js";
import { ask, field, jsonField, tell } from "../dialogs.js";
import { h } from "../dom.js";
import { href } from "../routes.js";
import { button, select } from "../widgets.js";

export const startButton = (app, topic) =>
  button("Start a job", () => start(app, topic).catch((error) => tell(error.message, "bad")), {
    class: "primary",
  });

async function start(app, topic) {
  const { active } = await call("GET", `apps/${segment(app)}`);
  if (active === null) return tell("No version is active. Use `mesh activate` first.", "bad");
  const { graphs } = await call("GET", `apps/${segment(app)}/flows/${segment(active)}`);
  if (document.querySelector("dialog")) return;
  let graph = graphs.find((each) => each.topic === topic) ?? graphs[0];

  function choose(chosen) {
    const data = document.querySelector("dialog textarea");
    const isUntouched = data.value === graph.example;
    graph = graphs.find((each) => each.topic === chosen);
    if (isUntouched) data.value = graph.example;
  }

  ask({
    title: "Start a job",
    text: `It runs on the active version, ${active}.`,
    fields: [
      field("Flow", select(null, graph.topic, graphs.map((each) => each.topic), choose)),
      field("Job id", h("input", { name: "job", placeholder: "Optional", autocomplete: "off" })),
      jsonField("Start data", graph.example),
    ],
    verb: "Start",
    async submit({ job, json }) {
      const path = `apps/${segment(app)}/start/${segment(graph.topic)}`;
      const { id } = await call("POST", path, { query: { id: job.value }, body: json.value });
      location.hash = href(app, "jobs", id);
    },
  });
}
