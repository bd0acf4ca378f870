// A node's edges over time, from the archive.

import { get } from "../api.js";
import { edgesChart } from "../charts.js";
import { aside, card, fill, h, nodeName, plural, time } from "../dom.js";
import { edgeTable } from "../rules.js";
import { knownDetectors, zoneOf } from "./status.js";

const SPANS = { Hour: 3600, Day: 86400, Week: 7 * 86400, Month: 30 * 86400, All: Infinity };
const [PAGE, MOST, LISTED] = [1000, 5000, 200];

const seconds = (iso) => Date.parse(iso) / 1000;
const iso = (seconds) => new Date(1000 * seconds).toISOString();

/** Returns a card that loads itself. Reading the archive is costly, so it does not refresh. */
export function pastEdges(id) {
  const [controls, body] = [h("p", { class: "row choices" }), h("div")];
  let [latest, asked] = [0, 0];

  /** Shows a span of time, which ends `back` such spans before the service's latest event. */
  async function show(name, back = 0, { widen = false } = {}) {
    const [turn, span] = [++asked, SPANS[name]];
    const button = (text, action, more) =>
      h("button", { type: "button", onclick: action, ...more }, text);
    fill(
      controls,
      Object.keys(SPANS).map((each) =>
        button(each, () => show(each), { "aria-pressed": `${each === name}` }),
      ),
      span < Infinity && button("Earlier", () => show(name, back + 1)),
      back > 0 && button("Later", () => show(name, back - 1)),
    );
    body.ariaBusy = "true";
    try {
      if (!back) latest = await latestEvent();
      const from = span < Infinity ? latest - (back + 1) * span : null;
      const to = back ? latest - back * span : null;
      const found = await read(id, from, to);
      if (turn !== asked) return;
      const wider = Object.keys(SPANS).find((each) => SPANS[each] > span);
      if (widen && wider && !found.edges.length) return show(wider, 0, { widen });
      fill(body, shown(id, found, from, from == null ? null : (to ?? latest)));
    } catch (error) {
      if (turn !== asked) return;
      fill(body, h("p", { class: "notice", role: "alert" }, error.message));
    }
    body.ariaBusy = null;
  }

  fill(body, aside("Reading the archive…"));
  show("Day", 0, { widen: true });
  return card("Edges over time", controls, body);
}

async function latestEvent() {
  const times = ((await knownDetectors()) ?? []).flatMap(({ last_event }) => last_event ?? []);
  return times.length ? Math.max(...times.map(seconds)) : Date.now() / 1000;
}

async function read(id, from, to) {
  const range = { from: from != null && iso(from), to: to != null && iso(to) };
  const found = { edges: [], next: null, complete: true };
  do {
    const page = await get("edges", { id, ...range, after: found.next, limit: PAGE });
    found.edges.push(...page.edges);
    [found.next, found.complete] = [page.next, found.complete && page.complete];
  } while (found.next && found.edges.length < MOST);
  return found;
}

function shown(id, { edges, next, complete }, from, to) {
  const [zone, timed] = [zoneOf(), edges.filter((edge) => edge.time)];
  const times = (end) => timed.filter((edge) => edge[end] === id).map((e) => seconds(e.time));
  const last = timed.length ? seconds(timed.at(-1).time) : to;
  const [start, end] = [
    from ?? (timed[0] && seconds(timed[0].time)),
    next ? last : Math.max(to ?? last, last),
  ];
  return [
    aside(
      edges.length ? plural(edges.length, "edge") : "No edge",
      start != null && [" from ", time(iso(start), zone), " to ", time(iso(end), zone)],
      timed.length < edges.length && `, ${edges.length - timed.length} of them without a time`,
      ".",
      !complete && " Some events of this period may have left the archive.",
    ),
    next != null &&
      h("p", { class: "banner" }, "Later edges are left out. Choose a shorter span to see them."),
    timed.length > 0 && edgesChart(times("source"), times("target"), start, end, zone),
    edges.length > 0 && edgeTable(edges.slice(-LISTED).reverse(), nodeName, zone),
    edges.length > LISTED && aside(`The last ${LISTED} are listed.`),
  ];
}
