// The detectors: whether each can alert, and how near its scores come to that.

import { download, get, mayTriage } from "../api.js";
import { histogramChart, traceChart } from "../charts.js";
import {
  address,
  aside,
  card,
  duration,
  empty,
  facts,
  h,
  nodeNames,
  number,
  percent,
  plural,
  steady,
  time,
} from "../dom.js";
import { attributeTable, matchTable } from "../findings.js";
import { isOfRule, roleTable } from "../rules.js";
import { conditionBadge, guidance, severityBadge, STARVING, tagLinks, VERDICTS } from "./status.js";
import { trialCard } from "./trial.js";

export const detectorsPage = () => ({
  title: "Detectors",
  head: h("h1", {}, "Detectors"),
  load: async () => (await get("detectors")).detectors.map(aged),
  render: (detectors) =>
    detectors.map((detector) => {
      const link = h("a", { href: address("detector", { name: detector.name }) }, detector.name);
      return card([link, " ", conditionBadge(detector)], guidance(detector), overview(detector));
    }),
});

export function detectorPage(parameters, refresh) {
  const name = parameters.get("name");
  const trial = steady((settings, timezone) => trialCard({ name, settings, timezone }));
  let chosen = 0;
  return {
    title: name,
    async load() {
      const detector = aged(await get(`detectors/${encodeURIComponent(name)}`));
      const top =
        detector.kind === "subgraph" && (await get("matches", { detector: name, top: 10 })).matches;
      return { detector, top, chosen };
    },
    render: ({ detector, top }) => [
      h("h1", {}, name, " ", conditionBadge(detector)),
      guidance(detector),
      overview(detector),
      top ? subgraph(detector, top) : scan(detector, chosen, (i) => ((chosen = i), refresh())),
      detector.settings != null && mayTriage() && trial(detector.settings, detector.timezone),
      card("Verdicts", verdicts(detector)),
    ],
  };
}

/** With its lag and the age of its last event in words, which change less often than the figures. */
function aged(detector) {
  const age = (Date.now() - Date.parse(detector.last_event)) / 1000;
  const ago = age >= 60 ? `${duration(age)} ago` : "just now";
  return { ...detector, ago, lag: detector.lag < 1 ? "None" : duration(detector.lag) };
}

function verdicts({ name, verdicts: counts }) {
  const all = Object.values(counts).reduce((sum, count) => sum + count);
  if (!all) return aside("None of its incidents has a verdict yet.");
  const shares = Object.entries(VERDICTS).map(([verdict, text]) => [
    h(
      "dt",
      {},
      h(
        "a",
        { href: address("incidents", { detector: name, verdict }) },
        `${text}: ${counts[verdict]}`,
      ),
    ),
    h(
      "dd",
      {},
      h("meter", { value: counts[verdict] / all, "aria-label": text }),
      percent(counts[verdict] / all),
    ),
  ]);
  const problem = h("span", { class: "notice", role: "alert" });
  const save = () =>
    download("labels", { detector: name }, "labels.csv").then(
      () => (problem.textContent = ""),
      (error) => (problem.textContent = error.message),
    );
  return [
    h("dl", { class: "weights" }, shares),
    counts.real > 0 &&
      h(
        "p",
        { class: "row" },
        h("button", { id: "export", onclick: save }, "Export labels"),
        h("span", { class: "muted" }, "The real ones, for ", h("code", {}, "backtest --labels")),
        problem,
      ),
  ];
}

function overview(detector) {
  const { name, open, problems, warm_up, last_event } = detector;
  const incidents = (query, text) =>
    h("a", { href: address("incidents", { detector: name, open: true, ...query }) }, text);
  // The service raises the problems of sources and limits under its own name.
  const starved = problems.filter((problem) => STARVING.includes(problem));
  const own = problems.filter((problem) => !STARVING.includes(problem));
  const listed = (names, query) =>
    names.length > 0 &&
    incidents({ kind: "health", ...query }, names.join(", ").replaceAll("_", " "));
  return facts({
    Kind: detector.method,
    Severity: severityBadge(detector),
    Tags: detector.tags.length > 0 && h("span", { class: "row choices" }, tagLinks(detector)),
    Template: detector.template,
    Rule: detector.rule || null,
    Matches: detector.matches?.toLocaleString("en"),
    Threshold: detector.method === "outlier" && number(detector.threshold),
    "Shared nodes, left out": detector.shared_nodes?.length > 0 && nodeNames(detector.shared_nodes),
    Counts: detector.subject,
    Statistic: detector.statistic,
    Period: detector.period,
    "A false alarm every": detector.recurrence,
    "Warm-up":
      warm_up &&
      (detector.state === "watching"
        ? "Done"
        : [
            h("progress", { value: warm_up.done, max: warm_up.of, "aria-label": "Warm-up" }),
            ` ${warm_up.done} of ${warm_up.of} periods`,
          ]),
    "Last event": last_event
      ? [time(last_event, detector.timezone), `, ${detector.ago}`]
      : "None yet",
    Lag: detector.lag,
    "Open incidents": incidents({}, `${open + own.length}`),
    Problems: listed(own),
    "Problems of its input": listed(starved, { detector: "graphvigil" }),
  });
}

function subgraph({ histogram, threshold, attributes, state }, top) {
  if (state === "stopped")
    return empty(
      "It has stopped",
      "Its template has too many matches. Narrow it, and reload the configuration.",
    );
  if (!top.length) return empty("No match now", "Matches appear here once the template occurs.");
  if (isOfRule(top[0])) return card("The newest matches", roleTable(top));
  return [
    card("The scores of all matches", histogramChart(histogram, threshold, "Matches")),
    h(
      "div",
      { class: "halves" },
      card("Top matches", matchTable(top)),
      card("Attributes", attributeTable(attributes)),
    ),
  ];
}

function scan({ windows, timezone }, chosen, choose) {
  const window = windows[chosen] ?? windows[0];
  if (!window.periods.length)
    return empty(
      "No period has been scanned yet",
      "Scores appear after the first few periods have closed.",
    );
  const buttons = windows.map(({ length }, i) =>
    h(
      "button",
      { id: `window-${i}`, "aria-pressed": `${i === chosen}`, onclick: () => choose(i) },
      plural(length, "period"),
    ),
  );
  return [
    h(
      "p",
      { class: "row", role: "group", "aria-label": "Window" },
      h("span", { class: "muted" }, "Window"),
      buttons,
    ),
    h(
      "div",
      { class: "halves" },
      card("The best score of each period", traceChart(window, timezone)),
      card(
        "Their distribution",
        histogramChart(window.histogram, window.thresholds.at(-1), "Periods"),
      ),
    ),
    aside(
      "These scores allow for overdispersion and leave out the open incidents, so an alert's own score can differ.",
    ),
  ];
}
