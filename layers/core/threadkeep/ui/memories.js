// Shows a user's long-term memories with their sources, and lets you correct or erase them.

import { call, get } from "./api.js";
import { h, put } from "./dom.js";
import { ago, count } from "./format.js";
import { go, messageHref } from "./route.js";
import { button, empty, field, form, loading, select } from "./widgets.js";

const ALL = "all";
const KINDS = [ALL, "profile", "fact", "observation"];

export function memoriesView(user, { q, kind }) {
  const steps = ["users", user, "memories"];

  async function page(after) {
    const { data, has_more } = await get(steps, { query: q, kind, after });
    const more = async (element) => element.parentNode.replaceWith(...(await page(data.at(-1).id)));
    const rows = data.map((memory) => memoryCard(memory, [...steps, memory.id]));
    return has_more ? [...rows, h("li", {}, button("Load more", more, "button.more"))] : rows;
  }

  const filter = form(
    "form.controls",
    (fields) => go(["users", user], { ...fields, kind: fields.kind === ALL ? null : fields.kind }),
    h("div.grow", {}, field("Matching", h("input", { name: "q", type: "search", value: q }))),
    field("Kind", select("kind", KINDS, kind)),
    h("button", {}, "Filter"),
  );
  const list = loading("div", async () => {
    const rows = await page();
    if (rows.length) return h("ul.results", { "aria-label": "Memories" }, rows);
    if (q || kind) return empty("No memory matches");
    return empty(
      "Nothing is remembered about this user yet",
      "With THREADKEEP_MODEL set, memories are extracted in the background. The API also adds them.",
    );
  });
  return h("div.page", {}, filter, list);
}

function origin({ sources, stated_at, confirmed_at }) {
  const link = ({ conversation_id: id, seq }) => [
    " ",
    h("a", { href: messageHref(id, seq) }, `${id} #${seq}`),
  ];
  return h(
    "span.muted",
    {},
    ["stated ", ago(stated_at)],
    confirmed_at !== stated_at && [" · confirmed ", ago(confirmed_at)],
    sources.length ? [" · from", sources.map(link)] : " · no source message",
  );
}

function memoryCard(memory, steps) {
  const card = h("li.card");
  const text = (value) => h("p.text", { dir: "auto" }, value.text);
  const swap = (...children) => put(card, children).querySelector("textarea, [data-stop]").focus();
  const back = () => swap(reading());

  function stop(element) {
    element.dataset.stop = "";
    return element;
  }

  function reading() {
    const { history, kind } = memory;
    const earlier = (value) => h("div.earlier", {}, text(value), origin(value));
    return [
      text(memory),
      h(
        "div.actions",
        {},
        h("span.grow", {}, h("b", {}, kind), " · ", origin(memory)),
        stop(button("Correct", () => swap(correcting()))),
        button("Erase", () => swap(erasing())),
      ),
      history.length &&
        h(
          "details",
          {},
          h("summary", {}, count(history.length, "earlier value")),
          history.toReversed().map(earlier),
        ),
    ];
  }

  function correcting() {
    const save = async (fields) => {
      memory = await call("PATCH", steps, fields);
      back();
    };
    return form(
      "form",
      save,
      h("textarea", { name: "text", required: true, "aria-label": "Corrected text" }, memory.text),
      h(
        "div.actions",
        {},
        h("button.primary", {}, "Save"),
        button("Cancel", back),
        h("span.muted", {}, "The old text stays as an earlier value."),
      ),
    );
  }

  function erasing() {
    const erase = async () => {
      await call("DELETE", steps);
      swap(stop(h("p.muted", { role: "status", tabindex: -1 }, "Erased.")));
    };
    const warning = "Erase this memory and its earlier values? The messages it came from stay.";
    return [
      text(memory),
      h(
        "div.actions",
        {},
        h("span.grow.danger", {}, warning),
        stop(button("Keep", back)),
        button("Erase for good", erase, "button.danger"),
      ),
    ];
  }

  return put(card, reading());
}
