// One incident: why it fired, and what has happened since.

import { askForBoundaries, boundaries, get } from "../api.js";
import { countsChart } from "../charts.js";
import {
  address,
  amount,
  aside,
  card,
  facts,
  h,
  namer,
  nodeNames,
  number,
  plural,
  steady,
  table,
  time,
} from "../dom.js";
import { caseList, clusterFinding, matchFinding, matchTable } from "../findings.js";
import { isOfRule, onlySome, ruleFinding } from "../rules.js";
import { silencer } from "./silences.js";
import { detectorLink, guidance, severityBadge, statusBadge, tagLinks } from "./status.js";
import { timeline, triage } from "./triage.js";

const CHANGES = { edge: "Edge added", remove_edge: "Edge removed", node: "Node changed" };
/** A change in these must not have the pictures drawn anew. */
const UNDRAWN = {
  acknowledged: null,
  note: null,
  notes: null,
  verdict: null,
  silenced_until: null,
};

export function incidentPage(parameters, refresh) {
  const path = `incidents/${encodeURIComponent(parameters.get("id") || "-")}`;
  const [controls, silence] = [triage(path, refresh), silencer(refresh)];
  const finding = steady((incident) => ({ subgraph, cluster, health })[incident.kind](incident));
  return {
    title: "Incident",
    async load() {
      const [incident] = await Promise.all([get(path), askForBoundaries()]);
      const query = { episode: incident.episode, limit: 2 };
      return { incident, joined: (await get("incidents", query)).incidents.length > 1 };
    },
    render: ({ incident, joined }) => [
      origin(incident),
      merges(incident),
      h("h1", { class: "sentence" }, incident.summary),
      guidance(incident),
      joined &&
        aside(
          "Other incidents belong with this one. ",
          h("a", { href: address("episode", { id: incident.episode }) }, "See the whole episode"),
        ),
      controls(incident, silence(incident, [incident])),
      incident.course != null && wholeCourse(incident),
      finding({ ...incident, ...UNDRAWN, course: incident.course != null }),
      card("Timeline", timeline(incident), lastingTotal(incident)),
    ],
  };
}

function merges({ merged_into, absorbed }) {
  const link = (id, text) => h("a", { href: address("incident", { id }) }, text);
  return [
    merged_into != null &&
      h(
        "p",
        { class: "banner merged" },
        "This did not end, but became a part of another incident. ",
        link(merged_into, "Go to that incident"),
      ),
    absorbed.length > 0 &&
      aside(
        "Merged into this one, with their notes in its timeline: ",
        absorbed.map((id, i) => [i ? ", " : "", link(id, id.slice(0, 8))]),
      ),
  ];
}

function origin(incident) {
  const { detector, evidence } = incident;
  const matched =
    incident.kind === "subgraph" && (evidence.matches.every(isOfRule) ? "rule" : "outlier");
  return h(
    "p",
    { class: "meta" },
    statusBadge(incident),
    severityBadge(incident),
    h("strong", {}, detectorLink(detector)),
    h("span", {}, matched || incident.kind),
    tagLinks(incident),
  );
}

/** Its evidence is that of its last alert before it resolved. */
const asOf = ({ history, opened, timezone }) =>
  time(history.find(({ status }) => status !== "resolved")?.time ?? opened, timezone);

function times(incident) {
  const { opened, status, time: last, history, merged_into, timezone } = incident;
  return {
    Opened: time(opened, timezone),
    "Shown as of":
      incident.kind !== "cluster" &&
      history.some((alert) => alert.status === "updated") &&
      asOf(incident),
    [merged_into ? "Merged" : "Resolved"]: status === "resolved" && time(last, timezone),
  };
}

const health = (incident) => facts({ Problem: incident.evidence.problem, ...times(incident) });

function rule(incident) {
  const { matches, match_count, aggregates } = incident.evidence;
  const figures = Object.entries(aggregates ?? {}).map(([term, value]) => [
    term,
    value == null ? null : amount(value),
  ]);
  return [
    facts({
      Matches: match_count.toLocaleString("en"),
      ...Object.fromEntries(figures),
      ...times(incident),
    }),
    matches.length > 0 && ruleFinding(matches, incident.picture, incident.timezone),
    onlySome(matches.length, match_count),
  ];
}

function subgraph(incident) {
  const { evidence, picture, score } = incident;
  if (evidence.matches.every(isOfRule)) return rule(incident);
  const changes = [
    ["Change", ({ op }) => CHANGES[op]],
    ["Nodes", ({ id, source, target }) => nodeNames(id == null ? [source, target] : [id])],
  ];
  return [
    facts({
      Score: number(score),
      Threshold: evidence.threshold != null && number(evidence.threshold),
      "Most to blame": evidence.blamed != null && namer(picture)(evidence.blamed),
      ...times(incident),
    }),
    matchFinding(picture, evidence),
    h(
      "div",
      { class: "halves" },
      evidence.match_count > 1 &&
        card(
          `The strongest of ${evidence.match_count} overlapping matches`,
          matchTable(evidence.matches),
        ),
      evidence.updates?.length > 0 &&
        card("What had just changed", table(changes, evidence.updates)),
    ),
  ];
}

function cluster(incident) {
  const { evidence, picture, score, node_count, course, timezone: zone } = incident;
  const own = Object.keys(evidence.by_node).length;
  const scope = `${plural(own, "node")}, ${plural(evidence.window ?? 1, "period")}`;
  return [
    h("h2", {}, "When it last fired or updated, ", asOf(incident)),
    aside(
      own < node_count
        ? `These are the figures of the headline: its strongest cluster, with ${own} of the incident's ${node_count} nodes, in the window that alerted.`
        : "These are the figures of the headline: the window that alerted, as it was counted then.",
    ),
    facts({
      [`Observed at ${scope}`]: number(evidence.observed),
      "Expected there": number(evidence.expected),
      Score: number(score),
      "p-value": evidence.p_value != null && number(evidence.p_value),
      ...(!course && { Began: evidence.began && time(evidence.began, zone), ...times(incident) }),
    }),
    evidence.at_size_limit === true &&
      aside("The cluster is at its size limit, so the outbreak may be wider."),
    clusterFinding(
      course ? { ...picture, series: null } : picture,
      { ...evidence, zone },
      boundaries,
    ),
    evidence.cases != null && caseList(evidence.cases, evidence.new_cases, evidence.case_count),
  ];
}

/** The alert that ends a cluster has a total of its own, which differs from that of the course. */
const lastingTotal = ({ course, status, merged_into }) =>
  course != null &&
  status === "resolved" &&
  merged_into == null &&
  aside(
    "“While it lasted” counts a node that joined late only as far back as the scan's window then reached. ",
    `“Observed in all”, ${number(course.total_observed)}, counts every node from the cluster's beginning.`,
  );

function wholeCourse(incident) {
  const { course, timezone: zone } = incident;
  const raised = course.periods.filter((_, i) => course.raised[i]);
  return card(
    `Its whole course, at ${plural(course.node_count, "node")}`,
    aside(
      `These totals are of every node that it has had, over the ${plural(raised.length, "period")} in red. `,
      "The headline counts only the window of its last alert.",
    ),
    facts({
      "Observed in all": number(course.total_observed),
      "Expected in all": number(course.total_expected),
      "Overall ratio": number(course.ratio),
      Began: raised.length > 0 && time(raised[0], zone),
      Lasted: plural(raised.length, "period"),
      "As of the period from": time(course.periods.at(-1), zone),
      ...times(incident),
    }),
    countsChart(course, { zone }),
  );
}
