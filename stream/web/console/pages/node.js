// A node: its incidents, and its attributes, neighbours and recent counts as they are now.

import { get } from "../api.js";
import { countsChart } from "../charts.js";
import { aside, card, cell, facts, fill, h, nodeNames, plural, steady, table } from "../dom.js";
import { network } from "../network.js";
import { pastEdges } from "./edges.js";
import { firingFirst, incidentLists } from "./incidents.js";
import { knownDetectors } from "./status.js";
import { whyCard } from "./why.js";

const DRAWN = 60;
const LISTED = 100;

export function nodePage(parameters, refresh) {
  const id = parameters.get("id");
  /** The last neighbour of each page before the one that is shown. */
  const passed = [];
  const [left, right] = [h("div"), h("div")];
  const both = h("div", { class: "split" }, left, right);

  const [archived, why] = [pastEdges, whyCard].map((build) => steady(() => build(id)));

  const neighbourhood = steady((picture, degree) => {
    const legend = { inside: "This node", nearby: "Its neighbours", link: "Linked" };
    return card(
      "Neighbourhood",
      network(picture, {}, "The node and its neighbours", legend),
      degree >= DRAWN && aside(`${DRAWN - 1} of its neighbours are drawn.`),
    );
  });

  function neighbourList({ neighbours, count, next }, page) {
    const button = (text, turn) =>
      h("button", { id: text, onclick: () => page === passed.length && (turn(), refresh()) }, text);
    return card(
      plural(count, "neighbour"),
      h("p", { class: "neighbours" }, nodeNames(neighbours)),
      (page > 0 || next != null) &&
        h(
          "p",
          { class: "row" },
          h("span", { class: "muted" }, `Page ${page + 1} of ${Math.ceil(count / LISTED)}`),
          page > 0 && button("Previous", () => passed.pop()),
          next != null && button("Next", () => passed.push(next)),
        ),
    );
  }

  function asItIs({ node, near, page }) {
    const attributes = Object.entries(node.attrs);
    const columns = [
      ["Name", ([name]) => name],
      ["Value", ([, value]) => cell(value)],
    ];
    fill(
      left,
      node.degree > 0 && neighbourhood(node.neighbourhood, node.degree),
      near.count > 0 ? neighbourList(near, page) : why(),
    );
    fill(
      right,
      near.count > 0 && why(),
      attributes.length > 0 && card("Attributes", table(columns, attributes)),
      node.counts
        .filter(({ periods }) => periods.length)
        .map((counts) =>
          card(`Counts of ${counts.detector}`, countsChart(counts, { zone: counts.timezone })),
        ),
    );
    return both;
  }

  return {
    title: id,
    head: h("h1", {}, h("bdi", {}, id)),
    async load() {
      const [page, after] = [passed.length, passed.at(-1)];
      const [incidents] = await Promise.all([
        firingFirst({ node: id, limit: 10 }),
        knownDetectors(),
      ]);
      const asked = [
        get("node", { id, limit: DRAWN }),
        get("neighbours", { id, after, limit: LISTED }),
      ];
      const [node, near] = await Promise.all(asked).catch((error) => {
        if (error.status === 404) return [];
        throw error;
      });
      return { incidents, node, near, page };
    },
    render: ({ incidents, node, near, page }) => [
      node
        ? facts({ Name: node.name, Label: node.label, Degree: node.degree.toLocaleString("en") })
        : h(
            "p",
            { class: "banner" },
            Object.values(incidents).some((page) => page.incidents.length)
              ? "This node is no longer in the graph."
              : "No node of this id is in the graph now.",
          ),
      incidentLists(incidents, { node: id }) ?? aside("It has been in no incident."),
      node != null && asItIs({ node, near, page }),
      archived(),
    ],
  };
}
