// The list of incidents.

import { download, get } from "../api.js";
import { address, empty, h, number, pager, time } from "../dom.js";
import { filters } from "./filters.js";
import { kindOf, knownDetectors, marks, severityBadge, statusBadge } from "./status.js";

export function incidentsPage(parameters, refresh) {
  const chosen = filters("incidents", parameters, refresh);
  const problem = h("span", { class: "notice", role: "alert" });
  const save = () =>
    download("incidents.csv", { ...chosen.query, before: null }, "incidents.csv").then(
      () => (problem.textContent = ""),
      (error) => (problem.textContent = `Nothing was exported. ${error.message}`),
    );
  const exporter = h("button", { onclick: save, title: "All that fit the filters" }, "Export CSV");
  return {
    title: "Incidents",
    head: [
      h("div", { class: "row title" }, h("h1", {}, "Incidents"), problem, exporter),
      chosen.element,
    ],
    async load() {
      const asked = chosen.query;
      const [found, detectors] = await Promise.all([firingFirst(asked), knownDetectors()]);
      return { found, asked, detectors: detectors?.map(({ name, tags }) => ({ name, tags })) };
    },
    render({ found, asked, detectors }) {
      chosen.offer(detectors);
      const filtered = Object.keys(asked).length > 0;
      return incidentLists(found, asked) ?? nothing("incidents", filtered, asked.node);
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

/** What `firingFirst` found for those filters, or null if that is nothing. */
export function incidentLists({ open, past }, { before, ...filters }) {
  const list = (page, isOpen, title) =>
    page?.incidents.length > 0 && [
      h("h2", { class: "section" }, title),
      incidentList(page.incidents),
      pager({
        Newest: before != null && address("incidents", filters),
        Older:
          page.next != null &&
          address("incidents", { ...filters, open: isOpen, before: page.next }),
      }),
    ];
  const lists = [
    list(open, true, `Firing: ${open?.firing.toLocaleString("en")}`),
    list(past, false, "No longer firing"),
  ];
  return lists.some(Boolean) ? lists : null;
}

export const incidentList = (incidents) => h("ol", { class: "incidents" }, incidents.map(row));

/** What a `page` shows in place of an empty list. */
export function nothing(page, filtered, node) {
  if (!filtered) return empty("No incidents so far", "They appear here as they open.");
  return empty(
    "No incident fits these filters",
    node != null && [
      h("a", { href: address("search", { q: node }) }, "Search for that node"),
      " · ",
    ],
    h("a", { href: `#/${page}` }, "Show all"),
  );
}

function row(incident) {
  const { detector, opened, score, summary, status, timezone } = incident;
  const kind = kindOf(incident);
  return h(
    "li",
    { class: status },
    statusBadge(incident),
    h("a", { href: address("incident", { id: incident.incident }) }, summary),
    h(
      "p",
      { class: "meta" },
      severityBadge(incident),
      h("strong", {}, detector),
      h("span", {}, kind),
      ["cluster", "outlier"].includes(kind) && h("span", {}, `score ${number(score)}`),
      h("span", {}, "opened ", time(opened, timezone)),
      marks(incident),
    ),
  );
}
