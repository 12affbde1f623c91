// Works out from a context's report whether the model sees a message now, and if not, why not.

import { h } from "./dom.js";
import { count, range, words } from "./format.js";

const LABELS = {
  window: "In the window",
  pinned: "Pinned",
  shortened: "Shortened",
  summarised: "Summarised",
  rolled_up: "Rolled up",
  left_out: "Left out",
};
const UNSENT = ["orphan_result", "empty_message", "resent_prompt", "reasoning_without_output"];

const within = (spans, seq) => [spans].flat().some((s) => s && s.first <= seq && seq <= s.last);
const touching = (changes, seq) => changes.filter((c) => c.seqs.includes(seq)).map((c) => c.kind);

export function visibility(seq, report) {
  if (within(report.kept, seq)) {
    if (touching(report.shortened, seq).length) return "shortened";
    return within(report.pinned, seq) ? "pinned" : "window";
  }
  if (within(report.summarised, seq)) return "summarised";
  return within([report.rolled_up, ...report.bridged], seq) ? "rolled_up" : "left_out";
}

export const badge = (kind) => h("span.badge", { "data-kind": kind }, LABELS[kind]);

/** Split the seqs up to `last` into runs of messages that have the same visibility. */
export function runs(report, last) {
  const spans = [report.kept, report.pinned, report.summarised, report.rolled_up, report.bridged];
  const edges = [
    ...spans.flat().flatMap((span) => (span ? [span.first, span.last + 1] : [])),
    ...report.shortened.flatMap(({ seqs }) => seqs.flatMap((seq) => [seq, seq + 1])),
  ];
  const starts = [...new Set([1, ...edges])].filter((seq) => seq >= 1 && seq <= last);
  const found = [];
  for (const first of starts.sort((a, b) => a - b)) {
    const kind = visibility(first, report);
    if (found.at(-1)?.kind === kind) continue;
    if (found.length) found.at(-1).last = first - 1;
    found.push({ kind, first, last });
  }
  return found;
}

function reasons(seq, report, { policy }) {
  const limits = [count(report.max_tokens, "token")];
  if (policy.max_messages) limits.push(count(policy.max_messages, "message"));
  const budget = `a budget of ${limits.join(" and ")}`;
  const repairs = touching(report.repaired, seq);
  const changes = [...repairs, ...touching(report.not_carried, seq)].map(words).join(", ");
  const changed = changes && ` To be valid for the provider it is changed: ${changes}.`;
  if (repairs.includes("replaced_prompt")) {
    return ["The model does not see this.", "Another system prompt has replaced it."];
  }
  if (within(report.kept, seq) && repairs.some((kind) => UNSENT.includes(kind))) {
    return ["The model does not see this as it was stored.", `It lies in the window.${changed}`];
  }
  switch (visibility(seq, report)) {
    case "window":
      return ["The model sees this.", `It is in the window.${changed}`];
    case "pinned":
      return ["The model sees this.", `It is pinned, so every context has it.${changed}`];
    case "shortened":
      return [
        "The model sees part of this.",
        touching(report.shortened, seq).includes("stub")
          ? `It is old tool traffic, so the context has a stub in its place.${changed}`
          : `It is too large, so the context has a shortened copy.${changed}`,
      ];
    case "summarised":
      return [
        "The model sees only a summary of this.",
        `${range(report.summarised)} left the window, which has ${budget}. ` +
          "What the summary omits is not sent.",
      ];
    case "rolled_up":
      return [
        "The model sees at most an excerpt of this.",
        within(report.bridged, seq)
          ? `It no longer fits ${budget} and no stored summary covers it yet, so a lossy ` +
            "roll-up stands in."
          : `${range(report.rolled_up)} left the window, which has ${budget}. ` +
            "The roll-up keeps only some words and values.",
      ];
    default:
      return [
        "The model does not see this.",
        report.strategy.startsWith("trim")
          ? `It does not fit ${budget}, and the strategy ${report.strategy} keeps no summary.`
          : `It does not fit ${budget}, and no summary in the context covers it.`,
      ];
  }
}

export function verdict(seq, report, status) {
  const [answer, why] = reasons(seq, report, status);
  const kind = visibility(seq, report);
  return h("p.verdict", { "data-kind": kind }, h("strong", {}, answer), " ", why);
}
