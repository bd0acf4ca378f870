// Silences, which keep incidents from being delivered for a while: making them, and their list.

import { get, mayTriage, send } from "../api.js";
import { saving } from "../connection.js";
import {
  address,
  aside,
  badge,
  card,
  empty,
  fill,
  h,
  nodeName,
  steady,
  table,
  time,
} from "../dom.js";
import { detectorLink, knownDetectors, zoneOf } from "./status.js";

const DURATIONS = {
  "1h": "1 hour",
  "4h": "4 hours",
  "12h": "12 hours",
  "1d": "1 day",
  "7d": "1 week",
  "30d": "30 days",
};
const USUAL = "4h";
const OFFERED = 20;
const STATES = { active: "doubtful", pending: "pending", ended: "ended" };

const author = () => localStorage.author ?? "";

const select = (title, name, options, chosen) =>
  h(
    "label",
    {},
    title,
    h(
      "select",
      { name, required: name === "scope" },
      options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );

/** A form that asks for how long and why, after its `fields`. `scopes(form)` gives the detector,
 * node or tag of each silence to make, and `done` is called once all are made. */
function silenceForm(fields, reason, scopes, done) {
  const confirm = h("button", { class: "primary", id: "confirm-silence" }, "Silence");
  async function submit(event) {
    event.preventDefault();
    const { duration, reason } = Object.fromEntries(new FormData(form));
    confirm.disabled = true;
    const saved = await saving("silence", async () => {
      for (const scope of scopes(form.elements))
        await send("POST", "silences", { ...scope, duration, reason, author: author() });
    });
    confirm.disabled = false;
    if (saved) done();
  }
  const form = h(
    "form",
    { class: "row ends silence", onsubmit: submit },
    fields,
    select("For", "duration", Object.entries(DURATIONS), USUAL),
    h(
      "label",
      { class: "long" },
      "Reason",
      h("input", { name: "reason", value: reason, required: true, maxlength: 500 }),
    ),
    confirm,
  );
  return form;
}

/** What may be silenced from some open incidents, as pairs of a text and the silences that it
 * takes. The first is the default: each detector at one node, or else nothing, so that two
 * clicks never silence a whole detector. */
function scopesOf(incidents) {
  const unique = (values) => [...new Map(values.map((v) => [JSON.stringify(v), v])).values()];
  const nodes = incidents.flatMap(({ nodes, evidence, kind }) =>
    kind === "health" ? [] : [evidence?.blamed ?? [], nodes].flat(),
  );
  const shared = Map.groupBy(nodes, (node) => node);
  const ranked = [...shared.keys()].sort((a, b) => shared.get(b).length - shared.get(a).length);
  const narrowest = unique(
    incidents.map(({ detector, nodes: own, evidence }) => ({
      detector,
      node: ranked.find((node) => own.includes(node) || node === evidence?.blamed),
    })),
  );
  const words = narrowest.map(({ detector, node }) => `${detector} at ${node}`);
  const [detectors, tags] = ["detector", "tags"].map((key) =>
    unique(incidents.flatMap((each) => each[key])),
  );
  const narrow = narrowest.length <= OFFERED && narrowest.every(({ node }) => node != null);
  return [
    narrow ? [words.join(", "), narrowest] : ["Choose…", null],
    ...ranked.slice(0, OFFERED).map((node) => [`Every detector at ${node}`, [{ node }]]),
    ...detectors.map((detector) => [`Every incident of ${detector}`, [{ detector }]]),
    ...tags.map((tag) => [`Every detector tagged ${tag}`, [{ tag }]]),
  ];
}

/** Returns `silence(subject, incidents)`, which gives the `button` and the `panel` for the page of
 * an incident or an episode. One click opens the filled-in form, and a second sends it. */
export function silencer(refresh) {
  const [panel, form, state] = [h("div"), h("div"), h("div")];
  let open = [];
  function toggle() {
    const close = () => (fill(form), (button.ariaExpanded = "false"));
    if (form.firstChild) return close();
    const scopes = scopesOf(open);
    fill(
      form,
      silenceForm(
        select(
          "What",
          "scope",
          scopes.map(([text, scope], i) => [scope ? i : "", text]),
        ),
        "Known, and being looked into",
        ({ scope }) => scopes[scope.value][1],
        () => (close(), refresh()),
      ),
      aside(
        "Its incidents are still shown here. Any that is open when the silence ends is then delivered.",
      ),
    );
    button.ariaExpanded = "true";
  }
  const button = h(
    "button",
    {
      id: "silence",
      type: "button",
      "aria-expanded": "false",
      onclick: ({ detail }) => detail > 1 || toggle(),
    },
    "Silence…",
  );
  return ({ silenced_until: until, timezone }, incidents) => {
    open = incidents.filter(({ status }) => status !== "resolved");
    open = open.length ? open : incidents;
    fill(
      state,
      until != null &&
        h(
          "p",
          { class: "banner" },
          "Silenced until ",
          time(until, timezone),
          ", so it is not delivered. ",
          h("a", { href: address("silences") }, "See the silences"),
        ),
    );
    return { button, panel: fill(panel, form, state) };
  };
}

export function silencesPage(_, refresh) {
  const end = (id) =>
    saving(`end of silence ${id}`, () =>
      send("DELETE", `silences/${id}?${new URLSearchParams({ author: author() })}`),
    ).then(refresh);
  const columns = [
    ["State", ({ state }) => badge(state, STATES[state])],
    ["Silences", scopeInWords],
    ["From", ({ start }) => time(start, zoneOf())],
    [
      "Until",
      ({ end, ended_by }) =>
        [
          time(end, zoneOf()),
          ended_by && h("div", { class: "muted" }, "ended by ", ended_by),
        ].filter(Boolean),
    ],
    ["By", ({ author }) => h("bdi", {}, author || "–")],
    ["Reason", ({ reason }) => h("span", { class: "note" }, reason)],
    ["Open incidents", covered],
    [
      "",
      ({ id, state }) =>
        state !== "ended" &&
        mayTriage() &&
        h("button", { id: `end-${id}`, onclick: () => end(id) }, "End now"),
    ],
  ];
  const creator = steady((detectors, tags) => {
    const choices = (values) => [["", "Any"], ...values.map((value) => [value, value])];
    const form = silenceForm(
      [
        select("Detector", "detector", choices(detectors)),
        select("Tag", "tag", choices(tags)),
        h("label", {}, "Node", h("input", { name: "node", placeholder: "Any" })),
      ],
      null,
      (fields) => [
        Object.fromEntries(
          ["detector", "tag", "node"].map((key) => [key, fields[key].value.trim() || null]),
        ),
      ],
      () => (form.reset(), refresh()),
    );
    return card("A new silence", form);
  });
  return {
    title: "Silences",
    head: h("h1", {}, "Silences"),
    async load() {
      const [{ silences }, detectors] = await Promise.all([get("silences"), knownDetectors()]);
      const tags = [...new Set(detectors?.flatMap(({ tags }) => tags))].sort();
      return { silences, tags, detectors: detectors?.map(({ name }) => name) ?? [] };
    },
    render: ({ silences, detectors, tags }) => [
      silences.length
        ? card(null, table(columns, silences, "tall"))
        : empty("Nothing is silenced", "An incident's page can silence it in two clicks."),
      mayTriage() && creator(detectors, tags),
    ],
  };
}

const scopeInWords = ({ detector, tag, node }) => [
  detector == null ? "every detector" : detectorLink(detector),
  tag != null && ` tagged ${tag}`,
  node != null && [" at ", nodeName(node)],
];

function covered({ open_incidents: count, detector, tag, node }) {
  const query = Object.entries({ detector, tag, node, open: true }).filter(([, value]) => value);
  return count ? h("a", { href: address("incidents", query) }, `${count}`) : "–";
}
