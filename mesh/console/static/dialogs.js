// Questions and messages. A dialog belongs to the page that opened it, but is drawn apart from it,
// so no update of the page touches its fields.

import { h, render } from "./dom.js";
import { visible } from "./format.js";
import { button } from "./widgets.js";

const messages = document.body.appendChild(document.createElement("div"));
messages.className = "messages";
messages.role = "status";
let clearing;
let page = new AbortController();

export function tell(text, tone = "good") {
  render(messages, h("p", { class: tone }, visible(text)));
  clearTimeout(clearing);
  clearing = setTimeout(() => render(messages), tone === "bad" ? 12_000 : 4000);
}

/** Close the open dialog, and forget any that is still being prepared. */
export function closeDialog() {
  page.abort();
  page = new AbortController();
}

/**
 * Takes a question, or the promise of one. Its `title` names what it acts on. `fields()` is drawn
 * again when one of them changes. `submit` gets the form's fields, and may return the address to
 * go to next; if it throws, the dialog stays and shows why.
 */
export async function ask(question) {
  const { signal } = page;
  try {
    question = await question;
  } catch (error) {
    return tell(error.message, "bad");
  }
  if (!signal.aborted && !document.querySelector("dialog[open]")) show(question, signal);
}

function show({ title, text, fields, verb, destroys = false, submit }, signal) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const [opener, address] = [document.activeElement, location.hash];
  const close = () => dialog.close();
  let problem = null;
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy || !dialog.open) return;
    [problem, isBusy] = [null, true];
    draw();
    try {
      const next = await submit(event.target.elements);
      if (next && location.hash === address) location.hash = next;
      close();
    } catch (error) {
      problem = error.message;
      if (!dialog.open) tell(`${dialog.querySelector("h2").textContent} ${problem}`, "bad");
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

  const draw = () => render(dialog, h("form", { onsubmit, onkeydown, onchange: draw },
    h("h2", { id: "question" }, title),
    text && h("p", text),
    fields && h("div.fields", fields()),
    problem && h("div.notice.bad", { role: "alert" }, visible(problem, "\n")),
    h("footer",
      button("Cancel", close),
      h("button", { class: destroys ? "danger" : "primary", "aria-disabled": String(isBusy) }, verb)),
  ));

  draw();
  dialog.setAttribute("aria-labelledby", "question");
  signal.addEventListener("abort", close);
  dialog.onclose = () => {
    signal.removeEventListener("abort", close);
    dialog.remove();
    if (!opener.isConnected) document.querySelector("h1")?.focus();
  };
  dialog.showModal();
}
