// Plots the size of the context against the size of the history.

import { h, put, svg } from "./dom.js";
import { count, number, short } from "./format.js";

const [WIDTH, HEIGHT] = [400, 190];
const [LEFT, RIGHT, TOP, BOTTOM] = [34, WIDTH - 6, 14, HEIGHT - 26];
// Once the history is this many times the budget, a linear axis would flatten the context.
const LINEAR_BUDGETS = 10;

function linear(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / 4, 1)));
  const step = [1, 2, 5, 10].map((n) => n * power).find((step) => most / step <= 4);
  const ticks = Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
  return { ticks, share: (value) => value / ticks.at(-1) };
}

function logarithmic(most, budget) {
  const [low, high] = [Math.floor(Math.log10(Math.max(budget / 4, 1))), Math.log10(most)];
  const ticks = Array.from(
    { length: Math.floor(high) - low + 1 },
    (_, index) => 10 ** (low + index),
  );
  return { ticks, share: (value) => Math.max(Math.log10(value) - low, 0) / (high - low) };
}

export function growthPlot({ points, steps, first_seq, budget }, jump) {
  if (points.length < 2) return h("p.muted", {}, "There is nothing to plot until a second turn.");
  const last = points.at(-1);
  const most = Math.max(budget, last.history, ...points.map((point) => point.context));
  const log = most > LINEAR_BUDGETS * budget;
  const { ticks, share } = log ? logarithmic(most, budget) : linear(most);
  const x = (seq) => LEFT + ((RIGHT - LEFT) * (seq - points[0].seq)) / (last.seq - points[0].seq);
  const y = (tokens) => BOTTOM - (BOTTOM - TOP) * share(tokens);
  const level = (kind, tokens) => svg("path", { class: kind, d: `M${LEFT} ${y(tokens)}H${RIGHT}` });
  const label = (x, y, anchor, text, kind) =>
    svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
  const series = (name) => {
    const step = (point, index) => {
      const joined = points[index - 1]?.[name] != null;
      return point[name] === null ? "" : `${joined ? "L" : "M"}${x(point.seq)} ${y(point[name])}`;
    };
    return svg("path", { class: name, d: points.map(step).join("") });
  };
  const compacted = points.filter((point) => point.compactions);
  const compactions = compacted.reduce((sum, point) => sum + point.compactions, 0);
  const cursor = svg("path", { class: "cursor" });
  const readout = h("ul.legend", { "aria-live": "polite" });
  let at;

  function point(index) {
    at = Math.min(Math.max(index, 0), points.length - 1);
    const { seq, history, context } = points[at];
    cursor.setAttribute("d", `M${x(seq)} ${TOP}V${BOTTOM}`);
    put(
      readout,
      h("li", {}, `At #${seq}`),
      h("li", { "data-kind": "history" }, "History ", h("b", {}, number(history))),
      h(
        "li",
        { "data-kind": "messages" },
        "Context ",
        h("b", {}, context === null ? "did not fit" : number(context)),
      ),
    );
  }

  function pointer({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    const distances = points.map(({ seq }) =>
      Math.abs(x(seq) - ((clientX - left) * WIDTH) / width),
    );
    point(distances.indexOf(Math.min(...distances)));
  }

  const plot = svg(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      tabindex: 0,
      "aria-label": "Tokens of history and context. Arrow keys move, and Enter opens the message.",
      pointermove: pointer,
      pointerleave: () => point(Infinity),
      click: (event) => {
        pointer(event);
        jump(points[at].seq);
      },
      keydown: ({ key }) => {
        if (key === "Enter") jump(points[at].seq);
        else point(at + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0));
      },
    },
    ticks.map((tick) => [level("grid", tick), label(LEFT - 6, y(tick) + 3, "end", short(tick))]),
    level("budget", budget),
    series("history"),
    series("context"),
    compacted.map(({ seq }) =>
      svg("path", { class: "compaction", d: `M${x(seq)} ${BOTTOM + 2}v7` }),
    ),
    label(RIGHT, y(budget) - 4, "end", "budget"),
    label(LEFT, HEIGHT - 3, "start", `#${points[0].seq}`),
    label(
      (LEFT + RIGHT) / 2,
      HEIGHT - 3,
      "middle",
      count(compactions, "compaction"),
      "compactions",
    ),
    label(RIGHT, HEIGHT - 3, "end", `#${last.seq}`),
    cursor,
  );
  point(Infinity);
  const caveats = [
    `Estimated tokens before each model call${log ? ", on a log scale" : ""}.`,
    "Past contexts are rebuilt with the present policy and summary.",
    points.length < steps && `${number(points.length)} of ${count(steps, "call")} are sampled.`,
    first_seq > 1 && `Only the messages from #${first_seq} on were read and counted.`,
  ];
  return [readout, plot, h("p.caption", {}, caveats.filter(Boolean).join(" "))];
}
