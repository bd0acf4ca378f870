// One incident: why it fired, and what has happened since.

import { askForBoundaries, boundaries, get, send } from "./api.js";
import {
  address,
  aside,
  badge,
  card,
  facts,
  h,
  namer,
  nodeNames,
  number,
  table,
  time,
} from "./dom.js";
import { caseList, clusterFinding, matchFinding, matchTable } from "./findings.js";
import { statusBadge } from "./incidents.js";
import { isOfRule, onlySome, ruleFinding } from "./rules.js";

const CHANGES = { edge: "Edge added", remove_edge: "Edge removed", node: "Node changed" };

export function incidentPage(parameters, refresh) {
  const path = `incidents/${encodeURIComponent(parameters.get("id") || "-")}`;
  const note = h("input", {
    id: "note",
    maxlength: 2000,
    placeholder: "A note, if you like",
    "aria-label": "Note",
  });
  const problem = h("span", { class: "notice", role: "alert" });

  function acknowledgement(incident) {
    const seen = incident.acknowledged != null;
    async function submit(event) {
      event.preventDefault();
      const request = send(
        seen ? "DELETE" : "PUT",
        `${path}/acknowledgement`,
        seen ? undefined : { note: note.value },
      );
      problem.textContent = await request.then(
        () => "",
        (error) => error.message,
      );
      refresh();
    }
    return h(
      "form",
      { class: "row", onsubmit: submit },
      seen
        ? h(
            "span",
            {},
            "✓ Acknowledged ",
            time(incident.acknowledged),
            incident.note && `: ${incident.note}`,
          )
        : note,
      h(
        "button",
        { id: "acknowledge", class: seen ? null : "primary" },
        seen ? "Undo" : "Acknowledge",
      ),
      problem,
    );
  }

  return {
    title: "Incident",
    load: async () => (await Promise.all([get(path), askForBoundaries()]))[0],
    render: (incident) => [
      h("div", { class: "row apart" }, origin(incident), acknowledgement(incident)),
      h("h1", { class: "sentence" }, incident.summary),
      { subgraph, cluster, health }[incident.kind](incident),
      card("Alerts", history(incident.history)),
    ],
  };
}

function origin(incident) {
  const { detector, kind } = incident;
  const link =
    detector === "graphvigil"
      ? detector
      : h("a", { href: address("detector", { name: detector }) }, detector);
  return h(
    "p",
    { class: "meta" },
    statusBadge(incident),
    h("strong", {}, link),
    h("span", {}, kind),
  );
}

function times({ opened, status, time: last, history }) {
  const updated = history.find((alert) => alert.status === "updated");
  return {
    Opened: time(opened),
    "Shown as of": updated && time(updated.time),
    Resolved: status === "resolved" && time(last),
  };
}

const health = (incident) => facts({ Problem: incident.evidence.problem, ...times(incident) });

function rule(incident) {
  const { matches, match_count, aggregates } = incident.evidence;
  const figures = Object.entries(aggregates ?? {}).map(([term, value]) => [term, number(value)]);
  return [
    facts({
      Matches: match_count.toLocaleString("en"),
      ...Object.fromEntries(figures),
      ...times(incident),
    }),
    matches.length > 0 && ruleFinding(matches, incident.picture),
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
  const { evidence, picture, score, node_count } = incident;
  const own = Object.keys(evidence.by_node).length;
  return [
    own < node_count &&
      aside(
        `These figures are of its strongest cluster, which has ${own} of the incident's ${node_count} nodes.`,
      ),
    facts({
      Observed: number(evidence.observed),
      Expected: number(evidence.expected),
      Score: number(score),
      "p-value": evidence.p_value != null && number(evidence.p_value),
      Began: evidence.began && time(evidence.began),
      ...times(incident),
    }),
    evidence.at_size_limit === true &&
      aside("The cluster is at its size limit, so the outbreak may be wider."),
    clusterFinding(picture, evidence, boundaries),
    evidence.cases != null && caseList(evidence.cases, evidence.new_cases, evidence.case_count),
  ];
}

function history(alerts) {
  const what = ({ summary, merged_into }) =>
    merged_into ? h("a", { href: address("incident", { id: merged_into }) }, summary) : summary;
  return table(
    [
      ["Status", ({ status }) => badge(status)],
      ["Time", (alert) => time(alert.time), "spare"],
      ["Summary", what],
    ],
    alerts,
  );
}
