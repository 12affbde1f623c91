// Shows how a context's tokens are divided among its parts.

import { h } from "./dom.js";
import { number } from "./format.js";

const PARTS = {
  system: "System prompt",
  summary: "Summary",
  pins: "Pins",
  messages: "Messages",
  recall: "Recall",
  reserved: "Reserved",
  free: "Free",
};

export function budgetBar({ tokens, report }) {
  const free = report.max_tokens - tokens - report.tokens.reserved;
  const sizes = { ...report.tokens, free };
  const shown = Object.keys(PARTS).filter((part) => sizes[part] > 0);
  const piece = (part) => h("span", { "data-kind": part, style: { flexGrow: sizes[part] } });
  const entry = (part) =>
    h("li", { "data-kind": part }, PARTS[part], " ", h("b", {}, number(sizes[part])));
  const over = free < 0 && h("span.danger", {}, ` · ${number(-free)} over`);
  return [
    h("p.figure", {}, h("b", {}, number(tokens)), ` of ${number(report.max_tokens)} tokens`, over),
    h("div.strip", { "aria-hidden": "true" }, shown.map(piece)),
    h("ul.legend", {}, shown.map(entry)),
  ];
}
