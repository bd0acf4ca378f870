// Shows why a match or a cluster is odd. The console and the reports share it.

import { countsChart } from "./charts.js";
import {
  aside,
  badge,
  brief,
  card,
  h,
  namer,
  nodeNames,
  number,
  percent,
  plural,
  table,
} from "./dom.js";
import { areaMap } from "./map.js";
import { isMapped, network } from "./network.js";

const split = (left, ...right) => h("div", { class: "split" }, left, h("div", {}, right));

const byWeight = (weights) =>
  Object.entries(weights)
    .filter(([, w]) => w >= 0.005)
    .sort((a, b) => b[1] - a[1]);

/** `match` has a match's weights and its explanation. */
export function matchFinding(picture, match) {
  const { unexpected_edges: unexpected, missing_edges: missing, blamed } = match;
  const legend = {
    inside: "The match",
    nearby: "Its neighbours",
    link: "Linked",
    ...(blamed != null && { blamed: "Most to blame" }),
    ...(unexpected.length && { unexpected: "Linked, yet unlike" }),
    ...(missing.length && { missing: "Alike, yet not linked" }),
  };
  const label = `The match among its neighbours, with ${plural(unexpected.length, "unexpected edge")} and ${missing.length} missing`;
  const [listed, all] = [
    unexpected.length + missing.length,
    match.unexpected_count + match.missing_count,
  ];
  const cut = match.neighbourhood_size > picture.nodes.length;
  return split(
    card(
      "The match in its neighbourhood",
      network(picture, { unexpected, missing, blamed }, label, legend),
      cut &&
        aside(
          `${picture.nodes.length} of its ${plural(match.neighbourhood_size, "node")} are drawn.`,
        ),
    ),
    card("Attribute weights", weightBars(match.weights)),
    listed > 0 &&
      card(
        "The pairs that do not fit",
        oddPairs(picture, match),
        all > listed && aside(`These are the clearest ${listed} of ${all}.`),
      ),
  );
}

function weightBars(weights) {
  const heavy = byWeight(weights);
  if (!heavy.length)
    return aside("There are none: the neighbourhood lacks either a linked or an unlinked pair.");
  const bars = heavy
    .slice(0, 8)
    .map(([name, weight]) => [
      h("dt", {}, name),
      h("dd", {}, h("meter", { value: weight, "aria-label": name }), percent(weight)),
    ]);
  const more = heavy.length > 8 ? ` ${heavy.length - 8} more weigh less.` : "";
  return [
    h("dl", { class: "weights" }, bars),
    aside(`The mix that best explains which nodes are linked here.${more}`),
  ];
}

function oddPairs(picture, { unexpected_edges, missing_edges, weights }) {
  const values = new Map(
    picture.nodes.map(({ id, attrs }) => [id, new Map(Object.entries(attrs ?? {}))]),
  );
  const names = byWeight(weights)
    .map(([name]) => name)
    .filter((name) => [...values.values()].some((own) => own.has(name)));
  const rows = (kind, pairs) => pairs.flatMap(([one, other]) => [{ kind, id: one }, { id: other }]);
  const named = namer(picture);
  return table(
    [
      ["Nodes", ({ kind, id }) => [kind && h("div", {}, badge(kind)), named(id)]],
      ...names
        .slice(0, 3)
        .map((name) => [name, ({ id }) => brief(values.get(id)?.get(name)), "value"]),
    ],
    [...rows("unexpected", unexpected_edges), ...rows("missing", missing_edges)],
    "pairs",
  );
}

export function matchTable(matches) {
  const chief = ({ weights }) =>
    byWeight(weights)
      .slice(0, 3)
      .map(([name, w]) => `${name} ${percent(w)}`)
      .join(", ");
  return table(
    [
      ["Score", ({ score }) => number(score), "figure"],
      [
        "Nodes",
        ({ nodes, outlier }) => [nodeNames(nodes), " ", outlier === true && badge("outlier")],
      ],
      ["Weights", chief, "spare"],
    ],
    matches,
  );
}

/** The counts span the last `window` periods. `by_node` has an incident's strongest cluster.
 * With `boundaries`, the nodes are drawn as their outlines. */
export function clusterFinding(
  picture,
  { window = 1, began, ended, by_node, by_stream, by_stratum, zone } = {},
  boundaries = null,
) {
  const map = isMapped(picture);
  const excess = ({ observed, expected }) => Math.abs(observed - expected);
  const inside = picture.nodes.filter((node) => node.inside).sort((a, b) => excess(b) - excess(a));
  const strongest = by_node && new Set(Object.keys(by_node));
  const wider = strongest?.size < inside.length;
  const parts = wider
    ? { cluster: "The strongest cluster", lesser: "The rest of the incident" }
    : { cluster: "The cluster" };
  const legend = {
    ...parts,
    nearby: "Nearby",
    link: "Linked",
    size: "A node's area follows its count",
  };
  const [named, scope] = [namer(picture), wider ? `, at ${inside.length} nodes` : ""];
  const columns = [
    ["Node", ({ id }) => named(id)],
    ["Observed", ({ observed }) => number(observed), "figure"],
    ["Expected", ({ expected }) => number(expected), "figure"],
    [
      "Ratio",
      ({ observed, expected }) => number(expected > 0 ? observed / expected : null),
      "figure",
    ],
  ];
  const label = `A cluster of ${plural(inside.length, "node")}`;
  const outlined = boundaries && inside.some(({ id }) => Object.hasOwn(boundaries.outlines, id));
  const ids = inside.map(({ id }) => id);
  const borders = [
    { kind: "significant", nodes: wider ? [...strongest] : ids },
    { kind: "chance", nodes: wider ? ids : [] },
  ];
  const kinds = { significant: parts.cluster, ...(wider && { chance: parts.lesser }) };
  return split(
    card(
      map ? "The cluster on the map" : "The cluster among its neighbours",
      outlined
        ? areaMap(picture.nodes, boundaries, borders, { label, legend: kinds, close: true })
        : network(picture, { cluster: true, map, strongest }, label, legend),
    ),
    picture.series != null &&
      card(
        `Observed against expected${scope}`,
        countsChart(picture.series, { began, ended, zone }),
      ),
    card(window > 1 ? `By node, over ${window} periods` : "By node", table(columns, inside)),
    breakdown("Stream", by_stream, columns.slice(1)),
    breakdown("Stratum", by_stratum, columns.slice(1)),
  );
}

/** A cluster's counts in each of its `parts`, such as streams, with those marked that carry it. */
function breakdown(title, parts, figures) {
  const rows = Object.entries(parts ?? {}).map(([name, part]) => ({ name, ...part }));
  const named = ({ name, carries }) => [name, " ", carries && badge("high", "firing")];
  return (
    rows.length > 0 && card(`By ${title.toLowerCase()}`, table([[title, named], ...figures], rows))
  );
}

/** The ids of a cluster's cases. Those that are `fresh` came with the last update. */
export function caseList(cases, fresh = [], count = cases.length) {
  const news = new Set(fresh.length < cases.length ? fresh : []);
  const named = (id, i) => [i ? ", " : "", h(news.has(id) ? "b" : "bdi", {}, id)];
  return card(
    plural(count, "case") + (count > cases.length ? `, of which the last ${cases.length}` : ""),
    h("p", { class: "scrolls" }, cases.map(named)),
    news.size > 0 && aside(`The ${news.size} in bold came with the last alert.`),
  );
}

export function attributeTable({ used, left_out }) {
  const rows = [
    ...Object.entries(used),
    ...Object.entries(left_out).map(([name, why]) => [name, `left out: ${why}`]),
  ];
  if (!rows.length) return aside("No node has had an attribute yet.");
  return table(
    [
      ["Attribute", ([name]) => name],
      ["Scaling", ([, how]) => how],
    ],
    rows,
  );
}
