// Shows the state of a conversation's background work.

import { h } from "./dom.js";
import { ago, count } from "./format.js";

export function compactionState({ state, pending }) {
  const label = { idle: "up to date", pending: `pending: ${pending.join(", ")}` }[state] ?? state;
  return h("span.state", { "data-state": state }, label);
}

export function compactionFailure({ state, failures, last_error, retry_at }) {
  if (state !== "failing") return null;
  const next = retry_at
    ? ["Next try: ", ago(retry_at), "."]
    : ["Run ", h("code", {}, "threadkeep redrive"), " once the cause is fixed."];
  const cause = `The summary model has failed ${count(failures, "time")} in a row (${last_error}). `;
  const effect = "The roll-up stands in, and every message is still stored. ";
  return h("p.notice.bad", { role: "alert" }, h("span", {}, cause, effect, next));
}
