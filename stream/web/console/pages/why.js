// Near misses: why a node has raised no alert, and the clusters that came close to one.

import { get } from "../api.js";
import { aside, card, empty, fill, h, nodeNames, number, plural, table, time } from "../dom.js";
import { detectorLink, knownDetectors, zoneOf } from "./status.js";

const NAMED = 8;

/** Returns a card that loads itself. The answer is costly, so it does not refresh. */
export function whyCard(node) {
  const [body, at] = [h("div", {}, aside("Asking…")), h("input", { type: "datetime-local" })];
  let asked = 0;
  async function ask() {
    const turn = ++asked;
    body.ariaBusy = "true";
    const shown = await get("why", { node, time: at.value }).then(
      ({ detectors }) => h("dl", { class: "answers" }, detectors.map(answer)),
      ({ message }) => h("p", { class: "notice", role: "alert" }, message),
    );
    if (turn === asked) fill(body, shown).ariaBusy = null;
  }
  ask();
  const form = h(
    "form",
    { class: "row ends", onsubmit: (event) => (event.preventDefault(), ask()) },
    h("label", {}, "For scans, at another time", at),
    h("button", {}, "Ask again"),
  );
  return card("What each detector makes of it", body, form);
}

function answer({ detector, summary, windows = [] }) {
  const columns = [
    ["Window", ({ window, reference }) => `${plural(window, "period")}, ${reference}`],
    ...["Observed", "Expected", "Score", "Threshold"].map((title) => [
      title,
      (row) => number(row[title.toLowerCase()]),
      "figure",
    ]),
  ];
  return [
    h("dt", {}, detectorLink(detector)),
    h(
      "dd",
      {},
      summary,
      windows.length > 0 &&
        h("details", {}, h("summary", {}, "By window and baseline"), table(columns, windows)),
    ),
  ];
}

export function watchlistPage() {
  const columns = [
    [
      "Nodes",
      ({ nodes }) => [
        nodeNames(nodes.slice(0, NAMED)),
        nodes.length > NAMED && ` and ${nodes.length - NAMED} more`,
      ],
    ],
    ["Detector", ({ detector }) => detectorLink(detector)],
    ["From", ({ period_start, detector }) => time(period_start, zoneOf(detector))],
    ["Periods", ({ window }) => `${window}`, "figure"],
    ["Observed", ({ observed }) => number(observed), "figure"],
    ["Expected", ({ expected }) => number(expected), "figure"],
    ["By chance, once in", ({ recurrence }) => recurrence, "figure"],
  ];
  return {
    title: "Watch list",
    head: [
      h("h1", {}, "Watch list"),
      aside(
        "Clusters of the last period that are unusual, but below the threshold. The rarest come first.",
      ),
    ],
    load: async () => (await knownDetectors(), get("watchlist")),
    render: ({ watchlist }) =>
      watchlist.length
        ? card(null, table(columns, watchlist, "tall"))
        : empty("Nothing to watch", "No scan has come near an alert in its last period."),
  };
}
