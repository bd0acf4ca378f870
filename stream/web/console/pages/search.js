// The nodes that have some text in their id or name.

import { get } from "../api.js";
import { aside, card, empty, h, nodeName, plural, table } from "../dom.js";

export function searchPage(parameters) {
  const q = parameters.get("q")?.trim();
  let found;
  return {
    title: "Search",
    head: h("h1", {}, "Search"),
    // It looks through every node, and so is not repeated while the page stays open.
    load: async () => (found ??= q ? await get("nodes", { q, limit: 100 }) : {}),
    render({ nodes, count }) {
      if (!q) return empty("Search for a node", "Type a part of its id or name.");
      if (!count) return empty("No node fits", `No id or name has “${q}” in it.`);
      const columns = [
        ["Node", ({ id }) => nodeName(id)],
        [
          "Name",
          ({ name, present }) =>
            present ? h("bdi", {}, name) : h("span", { class: "muted" }, "No longer in the graph"),
        ],
      ];
      return card(
        plural(count, "node"),
        table(columns, nodes),
        count > nodes.length &&
          aside(`These are the first ${nodes.length}. Type more to find the others.`),
      );
    },
  };
}
