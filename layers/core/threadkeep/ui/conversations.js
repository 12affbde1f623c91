// Lists the conversations, by user.

import { get } from "./api.js";
import { compactionState } from "./compaction.js";
import { h, put } from "./dom.js";
import { ago, count, number } from "./format.js";
import { go, href } from "./route.js";
import { button, empty, field, form } from "./widgets.js";

const COLUMNS = {
  Conversation: "th",
  Messages: "th.number",
  "Archived to": "th.number.wide",
  Policy: "th.wide",
  "Last activity": "th",
  Compaction: "th",
};

export async function listPage({ user }) {
  document.title = "Conversations · threadkeep";
  const box = h("div");
  const loaded = [];

  async function more() {
    const page = await get(["conversations"], { user_id: user, after: loaded.at(-1)?.id });
    loaded.push(...page.data);
    const rest = h("p.muted", {}, `These are ${count(loaded.length, "conversation")} of more. `);
    rest.append(button("Load more", more));
    put(box, loaded.length ? table(loaded) : nothing(user), page.has_more && rest);
  }

  await more();
  const byUser = form(
    "form",
    (fields) => go([], fields),
    field(
      "User id",
      h("input", { name: "user", type: "search", value: user, placeholder: "All users" }),
    ),
  );
  const byId = form(
    "form",
    ({ id }) => go(["conversations", id]),
    field("Open by id", h("input", { name: "id", required: true, placeholder: "Conversation id" })),
  );
  return h(
    "div.page",
    {},
    h("div.controls", {}, h("h1.grow", {}, "Conversations"), byUser, byId),
    box,
  );
}

function table(statuses) {
  const recent = statuses.toSorted(
    (a, b) => new Date(b.last_append_at) - new Date(a.last_append_at),
  );
  const heads = Object.entries(COLUMNS).map(([name, cell]) => h(cell, { scope: "col" }, name));
  const groups = [...Map.groupBy(recent, (status) => status.user_id)].map(([user, own]) =>
    h("tbody", {}, userRow(user), own.map(row)),
  );
  return h("table.list", {}, h("thead", {}, h("tr", {}, heads)), groups);
}

function userRow(user) {
  const links = user && [
    h("a", { href: href(["users", user]) }, "Memories"),
    h("a", { href: href(["users", user, "search"]) }, "Search"),
  ];
  const name = h("strong", {}, user ?? "No user");
  return h("tr.group", {}, h("th", { colspan: 6, scope: "rowgroup" }, name, links));
}

function row(status) {
  const { id, policy } = status;
  return h(
    "tr",
    {},
    h("td.id", {}, h("a", { href: href(["conversations", id]), "data-stop": true }, id)),
    h("td.number", {}, number(status.message_count)),
    h("td.number.wide.muted", {}, status.archived_through ? `#${status.archived_through}` : "–"),
    h("td.wide.muted", {}, `${policy.strategy}, ${count(policy.max_tokens, "token")}`),
    h("td.muted", {}, ago(status.last_append_at)),
    h("td", {}, compactionState(status.compaction)),
  );
}

function nothing(user) {
  if (user) {
    return empty(
      "This user has no conversations",
      "A user id must match exactly.",
      h("a", { href: "#/" }, "See all conversations"),
    );
  }
  const address = new URL("../v1/conversations/hello/messages", import.meta.url);
  const command = `curl ${address} \\
  -H "Authorization: Bearer $THREADKEEP_API_KEY" \\
  -d '{"messages": [{"role": "user", "content": "Hello"}]}'`;
  return empty("No conversations yet", "The first append makes one:", h("pre.well", {}, command));
}
