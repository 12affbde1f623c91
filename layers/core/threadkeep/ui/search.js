// Searches messages, and says for each hit whether the model sees it.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { ago, count } from "./format.js";
import { go, href, messageHref } from "./route.js";
import { verdict, visibility } from "./visibility.js";
import { empty, form, loading } from "./widgets.js";

const HITS = 20;
const TERMS = 20;

export function searchBox(steps, text, focused = false) {
  const placeholder = "Search for what it forgot (press /)";
  const input = { name: "q", type: "search", value: text, placeholder, "data-focus": focused };
  return form(
    "form.search",
    (fields) => go(steps, fields),
    h("input", { ...input, "aria-label": "Search messages" }),
    h("button", {}, "Search"),
  );
}

/** `scope` has a `conversation_id` or a `user_id`. `owner` is the conversation's user. */
export function searchView(scope, steps, { q = "" }, owner) {
  const wider =
    owner &&
    q &&
    h(
      "a",
      { href: href(["users", owner, "search"], { q }) },
      `Search all conversations of ${owner}`,
    );
  const advice =
    "Archived turns and tool results are searched too. Each hit says if the model sees it.";
  const body = q.trim()
    ? loading("div.results", () => hits(scope, q))
    : empty("Why did it forget that?", advice);
  return h("div.page", {}, searchBox(steps, q, !q), body, wider);
}

async function hits(scope, query) {
  const { data } = await call("POST", ["search"], { ...scope, query, limit: HITS });
  if (!data.length) {
    const elsewhere = scope.user_id
      ? "A new message can take 30 seconds to be found across conversations."
      : "It may have been said in another conversation, or never appended.";
    return empty("No stored message matches", elsewhere);
  }
  const terms = termsOf(query);
  const seen = new Map(
    [...Map.groupBy(data, (hit) => hit.conversation_id).keys()].map((id) => [id, seenIn(id)]),
  );
  const row = ({ conversation_id: id, seq, role, text, start, created_at }) =>
    h(
      "li.card",
      {},
      h(
        "div.actions",
        {},
        h(
          "a",
          { href: messageHref(id, seq), "data-stop": true },
          h("b", {}, `${scope.user_id ? id : "Message"} #${seq}`),
        ),
        h("span.muted", {}, role, " · ", ago(created_at)),
      ),
      loading("div", async () => explained(seq, text, terms, await seen.get(id))),
      h(
        role === "tool" ? "p.text.code" : "p.text",
        { dir: "auto" },
        start && "…",
        marked(text, terms),
      ),
    );
  const heading = data.length === HITS ? `The best ${HITS} hits` : count(data.length, "hit");
  return [h("p.caption", { role: "status" }, heading), h("ol.results", {}, data.map(row))];
}

async function seenIn(id) {
  const steps = ["conversations", id];
  const [status, { report, system, messages }] = await Promise.all([
    get(steps),
    get([...steps, "context"]),
  ]);
  return { status, report, text: stringsOf([system, messages]).join("\n") };
}

function stringsOf(value) {
  return typeof value === "string" ? [value] : Object.values(value ?? {}).flatMap(stringsOf);
}

/** Say whether the model sees a hit. Its words may survive in a summary or another message. */
function explained(seq, passage, terms, { status, report, text }) {
  const answer = verdict(seq, report, status);
  if (["window", "pinned"].includes(visibility(seq, report))) return answer;
  const matched = terms.filter((term) => pattern([term]).test(passage));
  const place = (term) =>
    pattern([term]).test(text) ? "Still in the context" : "Nowhere in the context";
  for (const [label, own] of Map.groupBy(matched, place)) {
    answer.append(h("b.words", {}, `${label}: ${own.map((term) => `“${term}”`).join(", ")}`));
  }
  return answer;
}

function termsOf(query) {
  const terms = query.match(/[\p{L}\p{N}](\S*[\p{L}\p{M}\p{N}])?/gu) ?? [];
  return [...new Set(terms)].slice(0, TERMS);
}

/** Build a pattern for the terms. A match cannot be inside a longer Latin word or number. */
function pattern(terms) {
  const escaped = terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(`(?<![a-z0-9])(${escaped.join("|")})(?![a-z0-9])`, "i");
}

function marked(text, terms) {
  if (!terms.length) return text;
  return text
    .split(pattern(terms))
    .map((piece, index) => (index % 2 ? h("mark", {}, piece) : piece));
}
