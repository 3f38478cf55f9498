// The items of the chosen `each`.

import { call, jobPath } from "../api.js";
import { h } from "../dom.js";
import { card, offsetPager, segments } from "../widgets.js";
import { jumpForm } from "./jump.js";
import { waterfall } from "./waterfall.js";

const ROWS = 20;
const FILTERS = [["", "All"], ["running", "Running"], ["failed", "Failed"]];

export function itemList(frame, choose) {
  const path = `${jobPath(frame.route.app, frame.route.item)}/view/attempts`;
  let items, parent, chosen;
  let state = "";
  let offset = 0;
  // An item that was not chosen from this list, and whose page is yet to be found.
  let unrevealed = null;

  const find = async (get, index) => (await get(path, { parent, index })).attempts[0]?.number ?? null;

  /** `attempt` is the chosen row, which may be an `each` or an attempt of one of its items. */
  async function load(get, attempt) {
    const each = (attempt?.is_each ? attempt.number : attempt?.parent) ?? null;
    chosen = attempt?.parent ? attempt.index : null;
    if (each !== parent) [items, parent, state, offset, unrevealed] = [null, each, "", 0, chosen];
    if (parent === null) return;
    const query = { parent, state: state === "running" ? [state, "retrying"] : state, limit: ROWS };
    items = await get(path, unrevealed === null ? { ...query, offset } : { ...query, around: await find(get, unrevealed) });
    // A list of running items shrinks, perhaps to before this page.
    if (!items.attempts.length && items.total) items = await get(path, query);
    [offset, unrevealed] = [items.offset, null];
  }

  async function goToItem(index) {
    const number = await find((path, query) => call("GET", path, { query }), index);
    if (number === null) return false;
    [state, unrevealed] = ["", index];
    choose(number);
    return true;
  }

  function show(wanted, first) {
    [state, offset] = [wanted, first];
    frame.refresh();
  }

  function view(now) {
    if (!items) return null;
    const selected = items.attempts.find((each) => each.index === chosen)?.number;
    return card("Items", [jumpForm("item", goToItem), segments("State of the items", state, FILTERS, (wanted) => show(wanted, 0))],
      items.attempts.length
        ? waterfall(items.attempts.map((each) => ({ ...each, round: null })), { now, selected, onselect: (each) => choose(each.number) })
        : h("div.empty", h("p", state ? `No ${state} items` : "No item has begun")),
      offsetPager(items, ROWS, (first) => show(state, first)));
  }

  /** The list starts anew, on the page of the item that is then chosen. */
  const reset = () => (parent = undefined);

  return { load, reset, view };
}
