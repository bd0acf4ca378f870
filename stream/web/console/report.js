// Shows the result that a report carries within it.

import { histogramChart, powerChart } from "./charts.js";
import {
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
  present,
  table,
  time,
} from "./dom.js";
import { attributeTable, caseList, clusterFinding, matchFinding, matchTable } from "./findings.js";
import { areaMap } from "./map.js";
import { replay } from "./replay.js";
import { ruleFinding } from "./rules.js";

const SIGNIFICANT = 0.05;
const DRAWN = 5;

function match({ result: { match_count, matches, hubs }, examples }) {
  if (!match_count) return empty("The template does not occur in these edges");
  const noun = matches[0].aggregates ? "Group" : "Match";
  const columns = [
    ["Time", (each) => (each.time ? time(each.time) : "–")],
    [noun, ({ summary }) => summary],
  ];
  return [
    facts({ [noun === "Group" ? "Groups" : "Matches"]: match_count.toLocaleString("en") }),
    hubs != null && aside("Matches through these hubs may be missing: ", nodeNames(hubs)),
    matches
      .slice(0, DRAWN)
      .map((each, i) => [
        h("h2", { class: "sentence" }, `${noun} ${i + 1}: ${each.summary}`),
        each.match_count > examples &&
          aside(
            `Only the edges of the first ${examples} of its ${each.match_count.toLocaleString("en")} matches are shown.`,
          ),
        ruleFinding([each]),
      ]),
    card(`The first ${matches.length}`, table(columns, matches, "wide")),
  ];
}

function score({ result, histogram, drawn }) {
  const { match_count, outlier_count, threshold, matches } = result;
  return [
    facts({
      Matches: match_count.toLocaleString("en"),
      Outliers: outlier_count.toLocaleString("en"),
      Threshold: number(threshold),
    }),
    match_count === 0 && empty("The template does not occur in this graph"),
    drawn.map(({ match, picture }, i) => [
      h("h2", { class: "sentence" }, `Match ${i + 1}: ${match.summary}`),
      aside(
        `It scores ${number(match.score)}, which is ${match.outlier ? "above" : "not above"} the threshold.`,
      ),
      matchFinding(picture, match),
    ]),
    match_count > 0 &&
      card("The scores of all matches", histogramChart(histogram, threshold, "Matches")),
    h(
      "div",
      { class: "halves" },
      match_count > 0 && card(`The top ${matches.length}`, matchTable(matches)),
      card("Attributes", attributeTable(result.attributes)),
    ),
  ];
}

function overview(clusters, places, boundaries) {
  const kindOf = ({ p_value }) =>
    p_value == null ? "untested" : p_value <= SIGNIFICANT ? "significant" : "chance";
  const marked = clusters.map((c, i) => ({ nodes: c.nodes, kind: kindOf(c), label: `${i + 1}` }));
  const texts = {
    significant: `A cluster with p ≤ ${SIGNIFICANT}`,
    chance: "One that may be chance",
    untested: "A cluster, not tested",
  };
  const legend = Object.fromEntries(marked.map(({ kind }) => [kind, texts[kind]]));
  return card(
    "All clusters",
    areaMap(places, boundaries, marked, { label: plural(clusters.length, "cluster"), legend }),
    clusters[0].start != null &&
      aside("A cluster's members are shaded for its own periods, and others for the whole study."),
  );
}

function scan({ result: { clusters, statistic }, drawn, places, boundaries, last_days }) {
  if (!clusters.length) return empty("No set scores above 0");
  const when = ({ start, end }) =>
    start === last_days[end] ? start : `${start} to ${last_days[end]}`;
  const figure = (title, key) => [title, (cluster) => number(cluster[key]), "figure"];
  const columns = [
    ["Rank", (_, i) => `${i + 1}`],
    ...(clusters[0].start == null ? [] : [["When", when, "whole"]]),
    figure("Score", "score"),
    figure("p-value", "p_value"),
    figure("Observed", "observed"),
    figure("Expected", "expected"),
    figure("Risk", "relative_risk"),
    ["Nodes", ({ nodes }) => nodeNames(nodes), "spare"],
  ];
  const remarks = ({ p_value, at_size_limit, optimal }) => [
    p_value == null
      ? "It was not tested."
      : `Its p-value is ${number(p_value)}${p_value > SIGNIFICANT ? ", so it may well be chance" : ""}.`,
    at_size_limit && " It is at the size limit.",
    optimal && " It is proven the best.",
  ];
  return [
    places != null && overview(clusters, places, boundaries),
    card(`Clusters by ${statistic}`, table(columns, clusters)),
    drawn.map((picture, i) => {
      const { nodes, observed, expected, relative_risk, score, start, end, cases } = clusters[i];
      const how =
        relative_risk == null
          ? `a score of ${number(score)}`
          : `a count of ${number(observed)}, where ${number(expected)} were expected`;
      return [
        h(
          "h2",
          { class: "sentence" },
          `Cluster ${i + 1}: ${plural(nodes.length, "node")} with ${how}`,
          start != null && [", ", h("span", { class: "period" }, when(clusters[i]))],
        ),
        aside(remarks(clusters[i])),
        clusterFinding(picture, { began: start, ended: end }, boundaries),
        cases != null && caseList(cases),
      ];
    }),
  ];
}

function backtest({ result: { results } }) {
  const columns = [
    ["Recurrence", (row) => row.recurrence],
    ["Incidents a year", (row) => number(row.incidents_per_year), "figure"],
    ["Firing", (row) => percent(row.share_firing), "figure"],
    ["Shape", (row) => row.shape],
    ["Size", (row) => number(row.size), "figure"],
    ["Lasting", (row) => number(row.lasting), "figure"],
    ["Found", (row) => percent(row.found), "figure"],
    ["Delay", (row) => number(row.delay), "figure"],
    ["Overlap", (row) => percent(row.overlap), "figure"],
  ];
  return [...Map.groupBy(results, ({ detector }) => detector)].map(([name, own]) => {
    if (!own[0].planted)
      return card(
        name,
        facts({ Incidents: number(own[0].incidents), "A year": number(own[0].incidents_per_year) }),
        ...known(own),
      );
    const rows = own.flatMap((result) =>
      result.planted.map((planted) => ({ ...result, ...planted })),
    );
    return card(
      name,
      powerChart(own),
      aside(
        "On average, each planted node gets Size × (its mean over the last 8 periods + 3) more ",
        "cases a period; a ramp doubles each period up to that. Lasting and Delay are in periods.",
      ),
      table(columns, rows),
      ...known(own),
    );
  });
}

/** How one detector's results fit the known events, if any were given. */
function known(results) {
  const delay = (seconds) => (seconds == null ? "–" : duration(seconds));
  const columns = [
    ...(results[0].recurrence == null ? [] : [["Recurrence", (row) => row.recurrence]]),
    ["Events", ({ labels }) => number(labels.events), "figure"],
    ["Found", ({ labels }) => number(labels.found), "figure"],
    ["Median delay", ({ labels }) => delay(labels.delay_seconds), "figure"],
    ["Other incidents", ({ labels }) => number(labels.unmatched_incidents), "figure"],
  ];
  return results[0].labels ? [h("h3", {}, "Known events"), table(columns, results)] : [];
}

/** The command, the period of the data, and the detectors of any configuration. */
function question({ asked, period, history = [], detectors = {} }) {
  return [
    facts({
      Period: period,
      Asked: h("code", {}, asked),
      "After the history in": history.length > 0 && history.join(", "),
    }),
    Object.entries(detectors).map(([name, keys]) => aside(h("b", {}, name), ` has ${keys}`)),
  ];
}

const report = JSON.parse(document.querySelector("#report").textContent);
document
  .querySelector("main")
  .append(
    ...present(
      h("h1", {}, report.title),
      question(report),
      { match, score, scan, backtest, replay }[report.kind](report),
    ),
  );
