// Shows a rule's matches: who played which role, and each edge. The console and the reports share it.

import { amount, aside, card, cell, h, namer, nodeNames, plural, table, time } from "./dom.js";
import { network } from "./network.js";

const COLUMNS = 4;
const QUANTITY = /amount|value|bytes|price|total|balance|cost|volume|fee/i;

/** The numeric attributes of some edges that are quantities, and not ports or account numbers: by
 * their names, or since they have fractions. Each comes with whether it has fractions. */
function quantities(edges) {
  const found = new Map();
  for (const [name, value] of edges.flatMap(({ attrs }) => Object.entries(attrs)))
    if (typeof value === "number") found.set(name, found.get(name) || !Number.isInteger(value));
  const named = [...found].filter(([name]) => QUANTITY.test(name));
  return new Map([...named, ...[...found].filter(([, fractions]) => fractions)]);
}

/** One arrow for the edges of a type from one node to another, with their number and their sum. */
function arrowsOf(edges, quantity, cents) {
  const alike = Map.groupBy(edges, ({ source, target, type }) =>
    JSON.stringify([source, target, type]),
  );
  return [...alike.values()].map((some) => {
    const [{ source, target, type }] = some;
    const values = some.map(({ attrs }) => attrs[quantity]).filter(Number.isFinite);
    const name = [type, some.length > 1 && `×${some.length}`].filter(Boolean).join(" ");
    const sum =
      values.length > 0 &&
      amount(
        values.reduce((a, b) => a + b),
        cents,
      );
    return { source, target, type, text: [name, sum].filter(Boolean).join("\n") };
  });
}

/** Whether a match is a rule's, which lists its edges, and not one that was scored. */
export const isOfRule = (match) => match?.edges != null;

/** The edges of `matches` as arrows. A `picture` adds what is known of their nodes. */
export function ruleFinding(matches, picture, zone) {
  const edges = [
    ...new Map(matches.flatMap(({ edges }) => edges.map((e) => [JSON.stringify(e), e]))).values(),
  ];
  const known = new Map(picture?.nodes.map((node) => [node.id, node]));
  const ids = new Set(edges.flatMap(({ source, target }) => [source, target]));
  const roles = matches.flatMap(({ roles }) => Object.entries(roles));
  const roleOf = (id) =>
    [...new Set(roles.filter(([, node]) => node === id).map(([role]) => role))].join(", ");
  const drawn = {
    nodes: [...ids].map((id) => ({ id, ...known.get(id), role: roleOf(id), inside: true })),
    edges: [],
  };
  const label = `${plural(edges.length, "edge")} among ${plural(ids.size, "node")}`;
  const [quantity, cents] = [...quantities(edges)][0] ?? [];
  const arrows = arrowsOf(edges, quantity, cents);
  const legend = {
    inside: "A node, with its role",
    arrow: quantity ? `Its edges to another, with their total ${quantity}` : "Its edges to another",
  };
  return [
    h(
      "div",
      { class: "split" },
      card("Who reached whom", network(drawn, { arrows }, label, legend)),
      card("Roles", roleTable(matches, namer(drawn))),
    ),
    card("Edges", edgeTable(edges, namer(drawn), zone)),
  ];
}

/** A row for each match, and a column for each role. */
export function roleTable(matches, named = (id) => nodeNames([id])) {
  const roles = Object.keys(matches[0]?.roles ?? {});
  const others = ({ nodes, roles }) => nodes.filter((id) => !Object.values(roles).includes(id));
  return table(
    [
      ...roles.map((role) => [role, (match) => named(match.roles[role])]),
      ...(matches.some((match) => others(match).length)
        ? [["With", (match) => nodeNames(others(match).slice(0, 50))]]
        : []),
    ],
    matches,
  );
}

export function edgeTable(edges, named, zone) {
  const names = [...new Set(edges.flatMap(({ attrs }) => Object.keys(attrs)))];
  const some = (field) => edges.some((edge) => edge[field] != null);
  const amounts = quantities(edges);
  function value({ attrs }, name) {
    const own = Object.hasOwn(attrs, name) ? attrs[name] : null;
    const formatted = typeof own === "number" && amounts.has(name);
    return formatted ? cell(own, amount(own, amounts.get(name))) : cell(own);
  }
  const rest = (edge) =>
    names.slice(COLUMNS).map((name) => h("div", {}, `${name} `, value(edge, name)));
  const columns = [
    ["From", ({ source }) => named(source)],
    ["To", ({ target }) => named(target)],
    some("type") && ["Type", ({ type }) => type ?? "–"],
    some("time") && ["Time", (edge) => (edge.time ? time(edge.time, zone) : "–")],
    some("key") && ["Key", ({ key }) => key ?? "–"],
    ...names.slice(0, COLUMNS).map((name) => [name, (edge) => value(edge, name), "value"]),
    names.length > COLUMNS && ["More", rest],
  ];
  return table(columns.filter(Boolean), edges, "wide");
}

export const onlySome = (shown, all) =>
  all > shown && aside(`These are ${shown} of its ${all.toLocaleString("en")} matches.`);
