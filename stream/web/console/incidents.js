// The list of incidents, with its filters.

import { askForBoundaries, boundaries, get } from "./api.js";
import { address, badge, card, empty, h, number, plural, time } from "./dom.js";
import { areaMap } from "./map.js";

const MAPPED = 12;

const CHOICES = {
  open: ["Status", { true: "Open", false: "Resolved" }],
  kind: ["Kind", { subgraph: "Subgraph", cluster: "Cluster", health: "Health" }],
  detector: ["Detector", {}],
  acknowledged: ["Acknowledged", { false: "No", true: "Yes" }],
};

export const statusBadge = ({ status }) => badge(status === "resolved" ? "resolved" : "firing");

export function incidentsPage(parameters, refresh) {
  let query = Object.fromEntries(parameters);
  const form = filters(query, () => {
    query = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", address("", query));
    refresh();
  });
  return {
    title: "Incidents",
    head: [h("h1", {}, "Incidents"), form],
    async load() {
      const asked = query;
      const [page, { detectors }] = await Promise.all([
        get("incidents", asked),
        get("detectors").catch(() => ({})),
        askForBoundaries(),
      ]);
      const open = detectors?.reduce(
        (sum, detector) => sum + detector.open + detector.problems.length,
        0,
      );
      return {
        ...page,
        mapped: boundaries ? await openClusters(page.incidents) : [],
        asked,
        open,
        detectors: detectors?.map(({ name, state }) => ({ name, state })),
      };
    },
    render({ incidents, mapped, next, asked, open, detectors }) {
      offer(form.elements.detector, detectors?.map(({ name }) => name) ?? []);
      const { before, ...filtering } = asked;
      if (!incidents.length) return nothing(Object.keys(asked).length, detectors);
      const hidden = open - incidents.filter(({ status }) => status !== "resolved").length;
      return [
        hidden > 0 &&
          next != null &&
          !Object.keys(asked).length &&
          h(
            "p",
            {},
            h(
              "a",
              { href: address("", { open: true }) },
              `${plural(hidden, "older incident")} still open`,
            ),
          ),
        mapped.length > 0 && overview(mapped),
        h("ol", { class: "incidents" }, incidents.map(row)),
        h(
          "p",
          { class: "row" },
          before != null && h("a", { href: address("", filtering) }, "Newest"),
          next != null && h("a", { href: address("", { ...filtering, before: next }) }, "Older"),
        ),
      ];
    },
  };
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
  const legend = { significant: "An open incident, numbered from the top of the list" };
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
      role: "search",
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

function nothing(filtered, detectors) {
  if (filtered) return empty("No incident fits these filters", h("a", { href: "#/" }, "Show all"));
  if (!detectors)
    return empty(
      "The service is starting",
      "Its first start compiles for about a minute. This page will fill by itself.",
    );
  const warming = detectors.filter(({ state }) => state === "warming-up").length;
  const state = warming ? `${plural(warming, "scan")} cannot alert until warmed up. ` : "";
  return empty(
    "No incidents so far",
    "They appear here as they open. ",
    state,
    h("a", { href: "#/detectors" }, "See the detectors"),
  );
}

function row(incident) {
  const { detector, kind, opened, score, summary, acknowledged, status } = incident;
  return h(
    "li",
    { class: status },
    statusBadge(incident),
    h("a", { href: address("incident", { id: incident.incident }) }, summary),
    h(
      "p",
      { class: "meta" },
      h("strong", {}, detector),
      h("span", {}, kind),
      kind !== "health" && h("span", {}, `score ${number(score)}`),
      h("span", {}, "opened ", time(opened)),
      acknowledged != null && h("span", {}, "✓ acknowledged"),
    ),
  );
}
