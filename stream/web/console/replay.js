// The report of a replay: its incidents in a list and on a map, and the course of each.

import { countsChart } from "./charts.js";
import { aside, badge, card, empty, facts, h, namer, number, plural, table } from "./dom.js";
import { caseList, clusterFinding, matchFinding } from "./findings.js";
import { areaMap } from "./map.js";
import { isOfRule, onlySome, ruleFinding } from "./rules.js";

const NAMED = 6;
const TONES = { open: "firing", resolved: "resolved", merged: "merged" };

/** The incidents come with the open ones first, and then the strongest. */
export function replay({ incidents, counts, problems, warming, places, boundaries, zone }) {
  const drawn = incidents.filter(({ evidence }) => evidence);
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  return [
    warming.length > 0 &&
      h("p", { class: "banner" }, `Still warming up at the end: ${warming.join(", ")}.`),
    total === 0 && empty("No incident was raised"),
    total > 0 && [
      facts({ Incidents: number(total), "Still open": number(counts.open ?? 0) }),
      overview(drawn, places, boundaries),
      card(
        "The open ones first, then the strongest",
        list(incidents),
        total > drawn.length &&
          aside(`Of ${number(total)}, ${incidents.length} are listed and ${drawn.length} drawn.`),
      ),
    ],
    problems.length > 0 && card("What may have been missed", problemTable(problems)),
    drawn.map((incident) => whole(incident, boundaries, zone)),
  ];
}

function where({ nodes, names }) {
  const named = namer({ nodes: Object.entries(names).map(([id, name]) => ({ id, name })) });
  const more = nodes.length > NAMED && ` and ${nodes.length - NAMED} more`;
  return [nodes.slice(0, NAMED).map((id, i) => [i ? ", " : "", named(id)]), more];
}

const when = ({ began, last }) => (began === last ? began : `${began} to ${last}`);

function list(incidents) {
  const counted = incidents.some(({ observed }) => observed != null);
  const columns = [
    ["No.", (incident) => `${incident.number}`, "whole"],
    ["Status", ({ status }) => badge(status, TONES[status])],
    ["Detector", ({ detector }) => detector],
    ["Raised", ({ raised }) => raised, "day"],
    ["From", ({ began }) => began, "day"],
    ["To", ({ last }) => last, "day"],
    counted && ["Observed", ({ observed }) => number(observed), "figure"],
    counted && ["Expected", ({ expected }) => number(expected), "figure"],
    ["Where", where],
  ];
  return table(columns.filter(Boolean), incidents);
}

function problemTable(problems) {
  const columns = [
    ["Detector", ({ detector }) => detector],
    ["From", ({ began }) => began, "day"],
    ["Until", ({ resolved }) => resolved ?? "the end", "day"],
    ["Problem", ({ summary }) => summary],
  ];
  return table(columns, problems);
}

/** Each node is shaded as of the last alert of the first incident that has it. */
function overview(incidents, places, boundaries) {
  const clusters = incidents.filter(
    ({ kind, status }) => kind === "cluster" && status !== "merged",
  );
  if (!clusters.length || !(places.length || boundaries)) return null;
  const counted = clusters.flatMap(({ picture }) => picture?.nodes.filter((n) => n.inside) ?? []);
  const marked = clusters.map(({ nodes, status, number }) => ({
    nodes,
    kind: status === "open" ? "significant" : "chance",
    label: `${number}`,
  }));
  const texts = { significant: "An open incident", chance: "One that has resolved" };
  const legend = Object.fromEntries(marked.map(({ kind }) => [kind, texts[kind]]));
  const label = plural(clusters.length, "cluster");
  const nodes = [...places, ...counted.toReversed()];
  return card("All clusters", areaMap(nodes, boundaries, marked, { label, legend }));
}

function whole(incident, boundaries, zone) {
  const { course, observed, expected, nodes, cases, alerts } = incident;
  const title = course
    ? [
        `${number(observed)} counted at ${plural(nodes.length, "node")}, `,
        `where ${number(expected)} were expected, `,
        h("span", { class: "period" }, when(incident)),
      ]
    : incident.summary;
  const columns = [
    ["Raised", ([raised]) => raised, "day"],
    ["Status", ([, status]) => badge(status)],
    ["Summary", ([, , summary]) => summary],
  ];
  return [
    h("h2", { class: "sentence" }, `Incident ${incident.number}: `, title),
    aside(
      badge(incident.status, TONES[incident.status]),
      ` ${incident.detector}: `,
      where(incident),
    ),
    course && card("Its course, over every node that it had", countsChart(course, { zone })),
    finding(incident, boundaries, zone),
    cases.length > 0 && [
      h("p", { class: "muted lead" }, "The cases that any of its alerts listed:"),
      caseList(cases),
    ],
    card("Its alerts", table(columns, alerts)),
  ];
}

function finding({ kind, picture, evidence, course, summary }, boundaries, zone) {
  if (kind === "cluster")
    return (
      picture && [
        h("p", { class: "muted lead" }, `When it last fired or updated: ${summary}`),
        clusterFinding(
          course ? { ...picture, series: null } : picture,
          { ...evidence, zone },
          boundaries,
        ),
      ]
    );
  const { matches = [], match_count } = evidence;
  if (!matches.every(isOfRule)) return picture && matchFinding(picture, evidence);
  return [
    matches.length > 0 && ruleFinding(matches, picture, zone),
    onlySome(matches.length, match_count),
  ];
}
