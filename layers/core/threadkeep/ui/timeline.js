// Shows the history a page at a time, and how much of it the model sees.

import { get } from "./api.js";
import { budgetBar } from "./budget.js";
import { h } from "./dom.js";
import { range } from "./format.js";
import { growthPlot } from "./growth.js";
import { messageRow } from "./message.js";
import { updateAddress } from "./route.js";
import { badge, runs } from "./visibility.js";
import { button, card, empty, form, load, loading, problem } from "./widgets.js";

const PAGE = 100;
const LEAD = 20;

export async function timelineView(status, query) {
  const steps = ["conversations", status.id];
  if (!status.message_count) return empty("This conversation has no messages");
  const context = await get([...steps, "context"]).catch((error) => ({ error }));
  const { report } = context;
  const box = h("div.scroll");

  /** Load the page before or after a seq, oldest first, with a button that loads more. */
  async function side(order, after, limit, chosen) {
    const page = await get([...steps, "timeline"], { order, after, limit });
    // Messages newer than the report are left out until the view is refreshed.
    const items = page.data.filter((item) => item.seq <= status.last_seq);
    const rows = items.map((item) => messageRow(item, status, report, item.seq === chosen));
    if (page.has_more && items.length === page.data.length) {
      const further = async () => {
        const next = await side(order, page.data.at(-1).seq, PAGE);
        const anchor = order === "asc" ? edge.previousElementSibling : edge.nextElementSibling;
        const top = anchor.getBoundingClientRect().top;
        edge.replaceWith(...next);
        const scroller = box.scrollHeight > box.clientHeight ? box : window;
        scroller.scrollBy(0, anchor.getBoundingClientRect().top - top);
        anchor.querySelector("[data-stop]").focus({ preventScroll: true });
      };
      const edge = h(
        "li",
        {},
        button(order === "asc" ? "Show later" : "Show earlier", further, "button.more"),
      );
      rows.push(edge);
    }
    return order === "asc" ? rows : rows.reverse();
  }

  async function show(seq) {
    const drawn = await load(box, async () => {
      const pages =
        seq && seq <= status.last_seq
          ? [side("desc", seq, LEAD), side("asc", seq - 1, PAGE, seq)]
          : [side("desc", status.last_seq + 1, PAGE)];
      const list = h("ol.messages", { "aria-label": "Messages" }, await Promise.all(pages));
      const gone = seq && !list.querySelector(".open");
      const cause = seq > status.last_seq ? `the last is #${status.last_seq}` : "it was erased";
      return [
        gone && h("p.notice.missing", { role: "status" }, `There is no message #${seq}: ${cause}.`),
        list,
      ];
    });
    if (!drawn) return;
    const chosen = box.querySelector(".open, .missing");
    if (!chosen) box.scrollTop = box.scrollHeight;
    chosen?.scrollIntoView({ block: "center" });
    chosen?.querySelector("[data-stop]")?.focus({ preventScroll: true });
  }

  function jump(seq) {
    updateAddress({ seq });
    show(seq);
  }

  const goTo = form(
    "form",
    (fields) => jump(Number(fields.seq)),
    h("input", {
      name: "seq",
      type: "number",
      min: 1,
      required: true,
      placeholder: "Go to #",
      "aria-label": "Go to message",
    }),
  );
  const toolbar = h("div.toolbar", {}, report ? map(report, status, jump) : h("span.grow"), goTo);
  const seq = Number(query.seq);
  show(Number.isSafeInteger(seq) && seq > 0 ? seq : null);
  return h(
    "div.split",
    {},
    h("section.pane", { "aria-label": "Timeline" }, toolbar, box),
    h(
      "aside",
      {},
      card("Context now", report ? budgetBar(context) : problem(context.error)),
      card(
        "Growth",
        loading("div", async () => growthPlot(await get([...steps, "growth"]), jump)),
      ),
      card("Summary", summary(status)),
    ),
  );
}

/** Draw the whole conversation as one bar. A click jumps to that place. */
function map(report, { last_seq, archived_through }, jump) {
  const all = runs(report, last_seq);
  const piece = (run) => {
    const size = run.last - run.first + 1;
    const click = ({ offsetX, target }) =>
      jump(Math.min(run.first + Math.floor((size * offsetX) / target.offsetWidth), run.last));
    return h("span", {
      "data-kind": run.kind,
      title: range(run),
      style: { flexGrow: size },
      click,
    });
  };
  const entry = ([kind, own]) => {
    const label = own.length > 3 ? `${own.length} places` : own.map(range).join(", ");
    return h(
      "li",
      {},
      button([badge(kind), " ", label], () => jump(own.at(-1).first), "button.link"),
    );
  };
  return h(
    "div.map.grow",
    {},
    h("div.strip", { "aria-hidden": "true" }, all.map(piece)),
    h(
      "ul.legend",
      {},
      [...Map.groupBy(all, (run) => run.kind)].map(entry),
      archived_through && h("li", {}, `Archived ${range({ first: 1, last: archived_through })}`),
    ),
  );
}

function summary({ summary, policy, compaction }) {
  if (!summary) {
    const keeps = ["smart", "summarize"].includes(policy.strategy);
    const why = keeps
      ? "None yet. One is made as the window fills."
      : `The strategy ${policy.strategy} keeps none.`;
    return h("p.muted", {}, why);
  }
  const { summarised_through: written, rolled_up_through: rolled } = compaction;
  const authors = [
    written && `By a model through #${written}.`,
    rolled > written && `By the roll-up through #${rolled}.`,
  ];
  return [
    h("p.muted", {}, authors.filter(Boolean).join(" ")),
    h("pre.well.summary", { tabindex: 0 }, summary),
  ];
}
