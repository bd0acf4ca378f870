// A node as it is now: its attributes, its neighbours and its recent counts.

import { get } from "./api.js";
import { countsChart } from "./charts.js";
import { address, aside, card, exact, facts, h, nodeNames, plural, table } from "./dom.js";
import { network } from "./network.js";

export function nodePage(parameters) {
  const id = parameters.get("id");
  let drawn = {};

  /** New counts must not undo what the reader has done to the drawing. */
  function neighbourhood(picture) {
    const key = JSON.stringify(picture);
    const legend = { inside: "This node", nearby: "Its neighbours" };
    if (drawn.key !== key)
      drawn = { key, figure: network(picture, {}, "The node and its neighbours", legend) };
    return drawn.figure;
  }

  return {
    title: id,
    head: h("h1", {}, h("bdi", {}, id)),
    load: () => get("node", { id, limit: 60 }),
    render(node) {
      const others = node.neighbourhood.nodes
        .filter(({ inside }) => !inside)
        .map((other) => other.id);
      const attributes = Object.entries(node.attrs);
      return [
        facts({
          Name: node.name,
          Label: node.label,
          Degree: `${node.degree}`,
          Incidents: h("a", { href: address("", { node: id }) }, "List them"),
        }),
        h(
          "div",
          { class: "split" },
          card(
            "Neighbourhood",
            neighbourhood(node.neighbourhood),
            h("p", {}, nodeNames(others.sort())),
            node.degree > others.length &&
              aside(`These are ${others.length} of ${plural(node.degree, "neighbour")}.`),
          ),
          h(
            "div",
            {},
            attributes.length > 0 &&
              card(
                "Attributes",
                table(
                  [
                    ["Name", ([name]) => name],
                    ["Value", ([, value]) => exact(value)],
                  ],
                  attributes,
                ),
              ),
            node.counts
              .filter(({ periods }) => periods.length)
              .map((counts) => card(`Counts of ${counts.detector}`, countsChart(counts))),
          ),
        ),
      ];
    },
  };
}
