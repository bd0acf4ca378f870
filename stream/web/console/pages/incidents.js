// The list of incidents, with its filters.

import { askForBoundaries, boundaries, get } from "../api.js";
import { address, card, empty, h, number, pager, plural, time } from "../dom.js";
import { areaMap } from "../map.js";
import { conditionBadge, kindOf, knownDetectors, statusBadge, VERDICTS } from "./status.js";

const MAPPED = 12;

const CHOICES = {
  open: ["Status", { true: "Open", false: "Resolved" }],
  kind: ["Kind", { subgraph: "Rule or outlier", cluster: "Cluster", health: "Health" }],
  detector: ["Detector", {}],
  acknowledged: ["Acknowledged", { false: "No", true: "Yes" }],
  verdict: ["Verdict", { ...VERDICTS, none: "None yet" }],
};

export function incidentsPage(parameters, refresh) {
  let query = Object.fromEntries(parameters);
  const form = filters(query, () => {
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    query = Object.fromEntries(given.filter(([, value]) => value));
    history.replaceState(null, "", address("", query));
    refresh();
  });
  return {
    title: "Incidents",
    head: [h("h1", {}, "Incidents"), form],
    async load() {
      const asked = query;
      const [found, detectors] = await Promise.all([
        firingFirst(asked),
        knownDetectors(),
        askForBoundaries(),
      ]);
      return {
        found,
        mapped: boundaries ? await openClusters(found.open?.incidents ?? []) : [],
        asked,
        detectors: detectors?.map(({ name, condition }) => ({ name, condition })),
      };
    },
    render({ found, mapped, asked, detectors }) {
      offer(form.elements.detector, detectors?.map(({ name }) => name) ?? []);
      const filtered = Object.keys(asked).length > 0;
      return [
        !filtered && standing(found.open.firing, detectors),
        incidentLists(found, asked, mapped) ?? nothing(filtered, asked.node),
      ];
    },
  };
}

/** A page of the open incidents that fit some filters, and one of the others. */
export async function firingFirst(filters) {
  const part = (open) =>
    (filters.open ?? open) === open ? get("incidents", { ...filters, open }) : null;
  const [open, past] = await Promise.all([part("true"), part("false")]);
  return { open, past };
}

/** What `firingFirst` found for those filters, or null if that is nothing. The open clusters that
 * are `mapped` are drawn under their list. */
export function incidentLists({ open, past }, { before, ...filters }, mapped = []) {
  const onMap = (one) => mapped.findIndex(({ incident }) => incident === one.incident) + 1;
  const list = (page, isOpen, title) =>
    page?.incidents.length > 0 && [
      h("h2", { class: "section" }, title),
      h(
        "ol",
        { class: "incidents" },
        page.incidents.map((incident) => row(incident, onMap(incident))),
      ),
      pager({
        Newest: before != null && address("", filters),
        Older: page.next != null && address("", { ...filters, open: isOpen, before: page.next }),
      }),
    ];
  const lists = [
    list(open, true, `Firing: ${open?.firing.toLocaleString("en")}`),
    mapped.length > 0 && overview(mapped),
    list(past, false, "No longer firing"),
  ];
  return lists.some(Boolean) ? lists : null;
}

/** It is all clear only if nothing is firing, and every detector would have noticed. */
function standing(firing, detectors) {
  if (!detectors)
    return h("p", { class: "banner" }, "The service is starting, and is not watching yet.");
  const unwell = detectors.filter(({ condition }) => condition !== "watching");
  if (!unwell.length)
    return (
      !firing &&
      h(
        "p",
        { class: "banner clear" },
        h("strong", {}, "All clear."),
        " Nothing is firing, and every detector is watching.",
      )
    );
  const named = (detector) =>
    h(
      "span",
      {},
      h("a", { href: address("detector", { name: detector.name }) }, detector.name),
      " ",
      conditionBadge(detector),
    );
  const text = `${firing ? "These" : "Nothing is firing, but these"} detectors may miss something:`;
  return h("p", { class: "banner row" }, text, unwell.map(named));
}

/** The first few, with their pictures. */
function openClusters(incidents) {
  const open = incidents.filter(({ kind, status }) => kind === "cluster" && status !== "resolved");
  const whole = ({ incident }) => get(`incidents/${encodeURIComponent(incident)}`);
  return Promise.all(open.slice(0, MAPPED).map(whole));
}

/** Each is shaded as of its last alert, and numbered in the order of the list. */
function overview(incidents) {
  const nodes = incidents.flatMap(({ picture }) => picture?.nodes.filter((n) => n.inside) ?? []);
  const clusters = incidents.map(({ nodes }, i) => ({
    nodes,
    kind: "significant",
    label: `${i + 1}`,
  }));
  const legend = { significant: "An open incident" };
  const label = plural(incidents.length, "open cluster");
  return card("Open clusters", areaMap(nodes, boundaries, clusters, { label, legend }));
}

function filters(query, changed) {
  const selects = Object.entries(CHOICES).map(([name, [title, options]]) => {
    const select = h(
      "select",
      { name },
      Object.entries({ "": "Any", ...options }).map(([value, text]) =>
        h("option", { value }, text),
      ),
    );
    offer(select, [query[name] ?? ""]);
    select.value = query[name] ?? "";
    return h("label", {}, title, select);
  });
  const node = h(
    "label",
    {},
    "Node",
    h("input", { name: "node", type: "search", value: query.node, placeholder: "Its id" }),
  );
  return h(
    "form",
    {
      class: "row filters",
      "aria-label": "Filters",
      oninput: changed,
      onsubmit: (event) => event.preventDefault(),
    },
    selects,
    node,
  );
}

function offer(select, values) {
  const known = [...select.options].map((option) => option.value);
  select.append(
    ...values
      .filter((value) => !known.includes(value))
      .map((value) => h("option", { value }, value)),
  );
}

function nothing(filtered, node) {
  if (!filtered) return empty("No incidents so far", "They appear here as they open.");
  return empty(
    "No incident fits these filters",
    node != null && [
      h("a", { href: address("search", { q: node }) }, "Search for that node"),
      " · ",
    ],
    h("a", { href: "#/" }, "Show all"),
  );
}

function row(incident, onMap) {
  const { detector, opened, score, summary, acknowledged, verdict, status } = incident;
  return h(
    "li",
    { class: status },
    statusBadge(incident),
    h("a", { href: address("incident", { id: incident.incident }) }, summary),
    h(
      "p",
      { class: "meta" },
      h("strong", {}, detector),
      h("span", {}, kindOf(incident)),
      onMap > 0 && h("span", {}, `${onMap} on the map`),
      ["cluster", "outlier"].includes(kindOf(incident)) && h("span", {}, `score ${number(score)}`),
      h("span", {}, "opened ", time(opened, incident.timezone)),
      acknowledged != null && h("span", {}, "✓ acknowledged"),
      verdict != null && h("span", {}, `verdict: ${VERDICTS[verdict].toLowerCase()}`),
    ),
  );
}
