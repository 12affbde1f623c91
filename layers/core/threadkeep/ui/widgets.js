// The small parts that several views share.

import { h, put } from "./dom.js";
import { href } from "./route.js";

export function empty(title, ...advice) {
  return h(
    "div.empty",
    {},
    h("h2", {}, title),
    advice.map((part) => h("div", {}, part)),
  );
}

export function problem(error, retry) {
  const again = retry && button("Try again", retry);
  return h("div.notice.bad", { role: "alert" }, h("span", {}, error.message), again);
}

const newest = new WeakMap();

/** Fill a box with the result of `make`, or its error. Return false if a later load took over. */
export async function load(box, make) {
  const ticket = {};
  newest.set(box, ticket);
  box.setAttribute("aria-busy", "true");
  const content = await make().catch((error) => problem(error, () => load(box, make)));
  if (newest.get(box) !== ticket) return false;
  put(box, content).removeAttribute("aria-busy");
  return true;
}

export function loading(selector, make) {
  const box = h(selector);
  load(box, make);
  return box;
}

/** Run an action unless it is already running. Show any error after the element. */
async function attempt(element, action) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  if (element.nextElementSibling?.matches(".notice.bad")) element.nextElementSibling.remove();
  try {
    await action();
  } catch (error) {
    element.after(problem(error));
  }
  element.ariaBusy = null;
}

export function button(label, action, selector = "button") {
  const click = () => attempt(element, () => action(element));
  const element = h(selector, { type: "button", click }, label);
  return element;
}

/** Build a form that passes its named fields to `action` when it is submitted. */
export function form(selector, action, ...children) {
  const submit = (event) => {
    event.preventDefault();
    attempt(element, () => action(Object.fromEntries(new FormData(element))));
  };
  const element = h(selector, { submit }, children);
  return element;
}

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export function select(name, options, chosen) {
  const option = (value) => h("option", { selected: value === chosen }, value);
  return h("select", { name }, options.map(option));
}

export function copy(label, text) {
  return button(label, async (element) => {
    if (!navigator.clipboard) throw new Error("The browser copies only on HTTPS or localhost.");
    await navigator.clipboard.writeText(text());
    element.textContent = "Copied";
    setTimeout(() => (element.textContent = label), 1500);
  });
}

export function card(title, ...children) {
  return h("section.card", { "aria-label": title }, h("h2", {}, title), children);
}

/** Draw a page's title, facts and tabs. `tabs` maps a label to the steps of its address. */
export function masthead(title, facts, tabs, active, ...more) {
  document.title = `${title} · ${active} · threadkeep`;
  const tab = ([label, steps]) =>
    h("a", { href: href(steps), "aria-current": label === active && "page" }, label);
  return h(
    "header.masthead",
    {},
    h("h1", {}, title),
    h(
      "ul.facts",
      {},
      facts.filter(Boolean).map((fact) => h("li", {}, fact)),
    ),
    h("div.tabs", {}, h("nav", { "aria-label": "Views" }, Object.entries(tabs).map(tab)), more),
  );
}
