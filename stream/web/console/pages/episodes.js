// Episodes, which are incidents that belong together: the list of them, and the page of one.

import { askForBoundaries, boundaries, get } from "../api.js";
import { address, card, h, namer, pager, plural, steady, table, time } from "../dom.js";
import { SLICES } from "../drawing.js";
import { areaMap } from "../map.js";
import { isMapped, network } from "../network.js";
import { filters } from "./filters.js";
import { incidentList, nothing } from "./incidents.js";
import { silencer } from "./silences.js";
import {
  conditionBadge,
  detectorLink,
  guidance,
  knownDetectors,
  marks,
  severityBadge,
  statusBadge,
  tagLinks,
} from "./status.js";
import { timeline, triage } from "./triage.js";

const [LISTED, MAPPED] = [50, 12];

export function episodesPage(parameters, refresh) {
  const chosen = filters("", parameters, refresh, ["verdict"]);
  return {
    title: "Episodes",
    head: [h("h1", {}, "Episodes"), chosen.element],
    async load() {
      const asked = chosen.query;
      const filtered = Object.keys(asked).length > 0;
      const [found, detectors] = await Promise.all([
        get("episodes", { ...asked, limit: LISTED }),
        knownDetectors(),
        askForBoundaries(),
      ]);
      return {
        found,
        asked,
        mapped: boundaries && !filtered ? await openClusters() : [],
        detectors: detectors?.map(({ name, condition, tags }) => ({ name, condition, tags })),
      };
    },
    render({ found: { episodes, next, firing }, asked, mapped, detectors }) {
      chosen.offer(detectors);
      const { offset, ...query } = asked;
      const filtered = Object.keys(asked).length > 0;
      const onMap = ({ episode }) =>
        mapped.flatMap((each, i) => (each.episode === episode ? i + 1 : []));
      const list = (status, title) => {
        const rows = episodes.filter((each) => each.status === status);
        return (
          rows.length > 0 && [
            h("h2", { class: "section" }, title),
            h(
              "ol",
              { class: "incidents" },
              rows.map((each) => row(each, onMap(each))),
            ),
          ]
        );
      };
      return [
        !filtered && standing(firing, detectors),
        list("firing", `Firing: ${firing.toLocaleString("en")}`),
        mapped.length > 0 && clusterMap(mapped),
        list("resolved", "No longer firing"),
        !episodes.length && nothing("", filtered, asked.node),
        pager({
          First: offset != null && address("", query),
          More: next != null && address("", { ...query, offset: next }),
        }),
      ];
    },
  };
}

/** An episode of one incident leads straight to that incident's evidence. */
function row(episode, onMap) {
  const { detectors, incident_count, lead, opened, summary, timezone } = episode;
  const alone = incident_count === 1;
  const href = alone
    ? address("incident", { id: lead })
    : address("episode", { id: episode.episode });
  return h(
    "li",
    { class: episode.status },
    statusBadge(episode),
    h("a", { href }, summary),
    h(
      "p",
      { class: "meta" },
      severityBadge(episode),
      h("strong", {}, detectors.join(", ")),
      episode.kinds.includes("health") && h("span", {}, "health"),
      !alone && h("span", {}, agreement(episode)),
      onMap.length > 0 && h("span", {}, `${onMap.join(", ")} on the map`),
      h("span", {}, "opened ", time(opened, timezone)),
      marks(episode),
    ),
  );
}

const agreement = ({ incident_count, detectors }) =>
  `${plural(incident_count, "incident")} of ${plural(detectors.length, "detector")}`;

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

/** The newest few, with their pictures. */
async function openClusters() {
  const { incidents } = await get("incidents", { open: true, kind: "cluster", limit: MAPPED });
  return Promise.all(
    incidents.map(({ incident }) => get(`incidents/${encodeURIComponent(incident)}`)),
  );
}

/** Each is shaded as of its last alert, and has the number that its episode has in the list. */
function clusterMap(incidents) {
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

export function episodePage(parameters, refresh) {
  const path = `episodes/${encodeURIComponent(parameters.get("id") || "-")}`;
  const [controls, silence] = [triage(path, refresh), silencer(refresh)];
  const seen = steady(whatEachSaw);
  return {
    title: "Episode",
    load: async () => (await Promise.all([get(path), knownDetectors()]))[0],
    render: (episode) => [
      h(
        "p",
        { class: "meta" },
        statusBadge(episode),
        severityBadge(episode),
        h("strong", {}, `An episode: ${agreement(episode)}`),
        h("span", {}, "opened ", time(episode.opened, episode.timezone)),
        tagLinks(episode),
      ),
      h("h1", { class: "sentence" }, episode.summary),
      [...new Map(episode.incidents.map((each) => [each.detector, each])).values()].map((each) =>
        guidance(each, [h("strong", {}, each.detector), ": "]),
      ),
      controls(episode, silence(episode, episode.incidents)),
      h("h2", { class: "section" }, "Its incidents"),
      incidentList(episode.incidents),
      episode.incident_count > episode.incidents.length &&
        pager({ "All its incidents": address("incidents", { episode: episode.episode }) }),
      episode.picture != null && seen(episode.picture, episode.detectors),
      card("Timeline", timeline({ ...episode, history: episode.timeline })),
    ],
  };
}

/** One picture of all the incidents, in which a node has a slice for each detector that saw it. */
function whatEachSaw(picture, detectors) {
  const inside = picture.nodes.filter((node) => node.inside);
  const legend = {
    ...Object.fromEntries(
      detectors.map((name, i) => [
        `slice-${Math.min(i, SLICES - 1)}`,
        i < SLICES ? name : "Other detectors",
      ]),
    ),
    ...(inside.length < picture.nodes.length && { nearby: "Nearby" }),
    link: "Linked",
  };
  const named = namer(picture);
  const columns = [
    ["Node", ({ id }) => named(id)],
    ["Seen by", (node) => node.detectors.map((name, i) => [i ? ", " : "", detectorLink(name)])],
  ];
  const label = `${plural(inside.length, "node")}, as ${plural(detectors.length, "detector")} saw them`;
  return h(
    "div",
    { class: "split" },
    card(
      "What each detector saw",
      network(picture, { detectors, map: isMapped(picture) }, label, legend),
    ),
    card(
      "Its nodes",
      table(
        columns,
        inside.toSorted((a, b) => b.detectors.length - a.detectors.length),
      ),
    ),
  );
}
