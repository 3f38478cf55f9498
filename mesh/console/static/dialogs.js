// Questions and messages. A dialog stands apart from the page, so no update touches its fields.

import { h, render } from "./dom.js";
import { visible } from "./format.js";
import { button } from "./widgets.js";

const messages = document.body.appendChild(document.createElement("div"));
messages.className = "messages";
messages.role = "status";
let clearing;

export function tell(text, tone = "good") {
  render(messages, h("p", { class: tone }, visible(text)));
  clearTimeout(clearing);
  clearing = setTimeout(() => render(messages), tone === "bad" ? 12_000 : 4000);
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

export const check = (name, label) =>
  h("label.check", h("input", { type: "checkbox", name, checked: true }), label);

export const jsonField = (label, value) =>
  field(label, h("textarea", { name: "json", value, rows: 11, spellcheck: "false" }),
    "A JSON object, sent exactly as typed. Ctrl+Enter sends it.");

/** `submit` gets the form's fields. If it throws, the dialog stays and shows why. */
export function ask({ title, text, fields, verb, destroys = false, submit }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const opener = document.activeElement;
  let problem = null;
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    [problem, isBusy] = [null, true];
    draw();
    try {
      await submit(event.target.elements);
      dialog.close();
    } catch (error) {
      problem = error.message;
    }
    isBusy = false;
    draw();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      event.currentTarget.requestSubmit();
    }
  }

  const draw = () => render(dialog, h("form", { onsubmit, onkeydown },
    h("h2", title),
    text && h("p", text),
    h("div.fields", fields),
    problem && h("div.notice.bad", { role: "alert" }, visible(problem, "\n")),
    h("footer",
      button("Cancel", () => dialog.close()),
      h("button", { class: destroys ? "danger" : "primary", "aria-disabled": String(isBusy) }, verb)),
  ));

  draw();
  dialog.ariaLabel = title;
  dialog.onclose = () => {
    dialog.remove();
    if (!opener.isConnected) document.querySelector("h1")?.focus();
  };
  dialog.showModal();
}
