// Draws one row of the timeline, which opens to say whether the model sees the message.

import { call, get } from "./api.js";
import { h, put } from "./dom.js";
import { count, moment, number } from "./format.js";
import { outline } from "./outline.js";
import { current, messageHref, refresh, updateAddress } from "./route.js";
import { badge, verdict, visibility } from "./visibility.js";
import { button, copy, loading } from "./widgets.js";

/** `report` is missing when no context could be built. */
export function messageRow(item, status, report, opened) {
  const { seq, role, agent } = item;
  const kind = report && visibility(seq, report);
  const detail = h("div.detail");
  const toggle = h(
    "button.seq",
    { type: "button", "data-stop": true, "aria-label": `Message ${seq}` },
    `${seq}`,
  );

  function setOpen(open) {
    toggle.ariaExpanded = open;
    row.classList.toggle("open", open);
    put(detail, open && details(item, status, report));
  }

  function click() {
    if (!getSelection().isCollapsed && row.contains(getSelection().anchorNode)) return;
    const open = toggle.ariaExpanded !== "true";
    setOpen(open);
    if (open || current().query.seq === String(seq)) updateAddress({ seq: open ? seq : null });
  }

  const hidden = item.part_count - item.parts.length;
  const line = h(
    "div.line",
    { click },
    toggle,
    h("span.role", { "data-role": role }, role, agent && h("small", {}, agent)),
    h(
      "div.parts",
      {},
      excerpts(item),
      hidden && h("p.muted", {}, `and ${count(hidden, "more part")}`),
    ),
    h("span.tokens", { title: "Estimated tokens" }, number(item.tokens)),
    h("span.visibility", {}, kind && badge(kind)),
  );
  const row = h("li.message", { "data-seq": seq, "data-kind": kind }, line, detail);
  row.classList.toggle("turn", item.opens_turn);
  setOpen(opened);
  return row;
}

function excerpts({ seq, parts }) {
  const calls = parts.filter((part) => part.kind === "call");
  if (!parts.length) return h("p.muted", {}, "empty");
  return parts.map((part) => {
    const text = part.text + ([...part.text].length < part.length ? "…" : "");
    if (part.kind === "text") return h("p", { dir: "auto" }, text);
    if (part.kind === "call") {
      const place = calls.length > 1 && h("span.muted", {}, `${calls.indexOf(part) + 1}. `);
      return h("p.code", {}, place, h("b", {}, part.name), `(${text})`);
    }
    if (part.kind !== "result") return h("p.muted", {}, h("i", {}, part.kind), " ", text);
    const beside = part.call_seq === seq - 1 && part.call_index === 0;
    const origin =
      part.call_seq === null ? "no call " : `#${part.call_seq}, call ${part.call_index + 1} `;
    return h(
      "p.code.result",
      {},
      h("b", {}, `↳ ${part.name} `),
      !beside && h("span.tag", {}, origin),
      part.failed && h("span.tag.danger", {}, "failed "),
      text,
    );
  });
}

function details({ seq, created_at }, status, report) {
  const steps = ["conversations", status.id];
  const pinned = status.pins.includes(seq);
  const pin = button(pinned ? "Unpin" : "Pin to every context", async () => {
    await call(pinned ? "DELETE" : "PUT", [...steps, "pins", seq]);
    updateAddress({ seq });
    refresh();
  });
  const stored = loading("div.well", async () =>
    outline((await get([...steps, "messages", seq])).message),
  );
  const place = seq <= status.archived_through ? "in the archive" : "among the recent turns";
  return [
    report && verdict(seq, report, status),
    stored,
    h(
      "div.actions",
      {},
      pin,
      copy("Copy link", () => new URL(messageHref(status.id, seq), location).href),
      h("span.muted", {}, `${moment(created_at)} · stored whole, ${place}`),
    ),
  ];
}
