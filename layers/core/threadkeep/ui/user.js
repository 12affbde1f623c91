// Shows one user: their memories, and a search of all their conversations.

import { h } from "./dom.js";
import { memoriesView } from "./memories.js";
import { href } from "./route.js";
import { searchView } from "./search.js";
import { masthead } from "./widgets.js";

export function userPage(user, tab, query) {
  const tabs = { Memories: ["users", user], Search: ["users", user, "search"] };
  const facts = ["user", h("a", { href: href([], { user }) }, "see their conversations")];
  if (tab === "search") {
    return [
      masthead(user, facts, tabs, "Search"),
      searchView({ user_id: user }, tabs.Search, query),
    ];
  }
  return [masthead(user, facts, tabs, "Memories"), memoriesView(user, query)];
}
