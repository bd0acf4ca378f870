// Shows a rule's matches: who played which role, and each edge. The console and the reports share it.

import { aside, card, cell, h, namer, nodeNames, plural, table, time } from "./dom.js";
import { network } from "./network.js";

const COLUMNS = 4;

/** Whether a match is a rule's, which lists its edges, and not one that was scored. */
export const isOfRule = (match) => match?.edges != null;

/** The edges of `matches` as arrows. A `picture` adds what is known of their nodes. */
export function ruleFinding(matches, picture, zone) {
  const edges = [
    ...new Map(matches.flatMap(({ edges }) => edges.map((e) => [JSON.stringify(e), e]))).values(),
  ];
  const known = new Map(picture?.nodes.map((node) => [node.id, node]));
  const ids = new Set(edges.flatMap(({ source, target }) => [source, target]));
  const drawn = {
    nodes: [...ids].map((id) => ({ id, ...known.get(id), inside: true })),
    edges: [],
  };
  const label = `${plural(edges.length, "edge")} among ${plural(ids.size, "node")}`;
  const legend = { inside: matches.length > 1 ? "The matches" : "The match" };
  return [
    h(
      "div",
      { class: "split" },
      card("Who reached whom", network(drawn, { arrows: edges }, label, legend)),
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

function edgeTable(edges, named, zone) {
  const names = [...new Set(edges.flatMap(({ attrs }) => Object.keys(attrs)))];
  const some = (field) => edges.some((edge) => edge[field] != null);
  const value = (edge, name) => cell(Object.hasOwn(edge.attrs, name) ? edge.attrs[name] : null);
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
