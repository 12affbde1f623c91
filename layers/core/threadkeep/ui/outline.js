// Draws a JSON value as an outline, with its strings unescaped as a model would read them.

import { h } from "./dom.js";
import { count } from "./format.js";
import { button } from "./widgets.js";

const CHARACTERS = 700;
const ITEMS = 100;

function longText(text) {
  if (text.length <= CHARACTERS) return h("span.text", {}, text);
  const label = `Show all ${count(text.length, "character")}`;
  const more = button(label, () => element.replaceChildren(text), "button.link");
  const element = h("span.text", {}, text.slice(0, CHARACTERS), "… ", more);
  return element;
}

/** Draw a long list a part at a time. */
export function inParts(items, draw, start = 0) {
  const end = start + ITEMS;
  const drawn = items.slice(start, end).map((item, index) => draw(item, start + index));
  if (end >= items.length) return drawn;
  const label = `Show more (${count(items.length - end, "item")} left)`;
  const more = (element) => element.replaceWith(...inParts(items, draw, end));
  return [...drawn, button(label, more, "button.more")];
}

export function outline(value) {
  if (typeof value === "string" && value) return longText(value);
  const entries = value && typeof value === "object" ? Object.entries(value) : [];
  if (!entries.length) return h("span.literal", {}, JSON.stringify(value));
  const line = ([name, inner]) => h("div", {}, h("span.name", {}, `${name}: `), outline(inner));
  return h("div.outline", {}, inParts(entries, line));
}
