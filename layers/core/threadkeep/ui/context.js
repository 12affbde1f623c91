// Shows the exact context, under the conversation's policy or one that is being tried out.

import { get } from "./api.js";
import { budgetBar } from "./budget.js";
import { h } from "./dom.js";
import { count, range, words } from "./format.js";
import { inParts, outline } from "./outline.js";
import { href, messageHref, updateAddress } from "./route.js";
import { badge, runs } from "./visibility.js";
import { card, copy, empty, field, form, load, select } from "./widgets.js";

const STRATEGIES = ["smart", "summarize", "trim_last", "trim_first", "none"];
const FORMATS = ["openai-chat", "openai-responses", "anthropic", "bedrock-converse", "gemini"];
const FLAGS = {
  lagging: "The stored summary does not reach this window, so the gap is bridged for this call.",
  lossy: "Some messages are covered by the roll-up alone, and not by a model's summary.",
  over_budget: "This is over the budget: the strategy none sends the whole history.",
};
const CHANGES = { shortened: "Shortened", repaired: "Repaired", not_carried: "Lost in conversion" };
const TYPING_MS = 200;

export function contextView(status, query) {
  const { strategy, max_tokens, max_messages } = status.policy;
  const own = { strategy, max_tokens, max_messages, format: status.format, recall: null };
  const start = { ...own, ...query };
  const result = h("div.split");
  const amount = (name, placeholder) =>
    h("input", { name, type: "number", min: 1, value: start[name], placeholder });
  const controls = form(
    "form.controls",
    update,
    field("Strategy", select("strategy", STRATEGIES, start.strategy)),
    field("Token budget", amount("max_tokens", max_tokens)),
    field("Message limit", amount("max_messages", max_messages ?? "none")),
    field("Format", select("format", FORMATS, start.format)),
    field("Recall", h("input", { name: "recall", value: start.recall, placeholder: "a query" })),
    h(
      "span.muted.aside",
      {},
      "Nothing here is saved. ",
      h("a", { href: href(["conversations", status.id, "context"]) }, "Reset"),
    ),
  );
  let timer;
  controls.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => controls.isConnected && update(), TYPING_MS);
  });

  function update() {
    const changed = ([name, value]) => [name, value === String(own[name]) ? null : value];
    const asked = Object.fromEntries([...new FormData(controls)].map(changed));
    if (controls.isConnected) updateAddress(asked);
    load(result, async () =>
      shown(await get(["conversations", status.id, "context"], asked), status),
    );
  }

  update();
  return [controls, result];
}

function shown(context, status) {
  const { system, messages } = context;
  const message = (value, index) =>
    h("div.sent", {}, h("span.seq", {}, `${index}`), outline(value));
  const json = () => JSON.stringify(system === null ? { messages } : { system, messages }, null, 2);
  const sent = h(
    "section.pane",
    { "aria-label": "Sent to the model" },
    h(
      "div.toolbar",
      {},
      h("h2.grow", {}, `Sent to the model: ${count(messages.length, "message")}`),
      copy("Copy JSON", json),
    ),
    h(
      "div.scroll",
      {},
      system !== null && h("div.sent", {}, h("span.seq"), outline({ system })),
      messages.length ? inParts(messages, message) : empty("The context has no messages"),
    ),
  );
  return [
    sent,
    h(
      "aside",
      {},
      card("Budget", budgetBar(context)),
      card("Report", report(context.report, status)),
    ),
  ];
}

function report(report, { id, last_seq }) {
  const link = (seq, label = `#${seq}`, where = id) => [
    h("a", { href: messageHref(where, seq) }, label),
    " ",
  ];
  const row = (name, ...value) => [h("dt", {}, name), h("dd", {}, value)];
  const kinds = Map.groupBy(
    runs(report, Math.max(last_seq, ...report.kept.map((span) => span.last))),
    (run) => run.kind,
  );
  const change = ({ kind, count, seqs }) =>
    h(
      "div",
      {},
      `${words(kind)} × ${count} `,
      seqs.filter(Boolean).map((seq) => link(seq)),
    );
  const source = ({ label, conversation_id: other, seq }) =>
    h("div", {}, label, " ", seq && link(seq, `${other ?? ""} #${seq}`, other ?? id));
  const open = ({ name, seq }) => h("div", {}, name, " ", link(seq));
  return [
    h(
      "dl.pairs",
      {},
      [...kinds].map(([kind, own]) =>
        row(
          badge(kind),
          own.map((run) => link(run.first, range(run))),
        ),
      ),
      Object.entries(CHANGES).map(
        ([name, label]) => report[name].length && row(label, report[name].map(change)),
      ),
      report.open_calls.length && row("Awaiting results", report.open_calls.map(open)),
      report.recalled.length && row("Recalled", report.recalled.map(source)),
    ),
    Object.entries(FLAGS).map(([name, text]) => report[name] && h("p.notice", {}, text)),
    h("details", {}, h("summary", {}, "All fields"), outline(report)),
  ];
}
