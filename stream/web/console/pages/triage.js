// What people do about an incident, and the timeline of that and of its alerts.

import { mayTriage, me, send } from "../api.js";
import { saving } from "../connection.js";
import { address, aside, badge, card, fill, h, steady, time } from "../dom.js";
import { VERDICTS } from "./status.js";

const DRAFT = "draft ";
const PARTS = { notes: "note", acknowledgement: "acknowledgement", verdict: "verdict" };

export function forgetDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(DRAFT)) delete localStorage[key];
}

/** Returns `controls(subject, silence)`, for an incident or an episode and its `silencer`.
 *
 * No button turns into its opposite, so a second click can only say the same again. Whatever has
 * been typed goes with the next action, and the browser keeps it until the service has it. */
export function triage(path, refresh) {
  const [draft, page] = [DRAFT + path, location.hash];
  const field = (id, name, maxlength, more) =>
    h("input", { id, "aria-label": name, placeholder: name, maxlength, ...more });
  const keep = (text) => (text ? (localStorage[draft] = text) : delete localStorage[draft]);
  const note = field("note", "Note", 2000, {
    autocomplete: "off",
    value: localStorage[draft],
    oninput: () => keep(note.value),
  });
  const author = field("author", "Your name", 100, {
    value: localStorage.author,
    oninput: () => (localStorage.author = author.value),
  });
  let last = Promise.resolve();

  /** One after the other, so that a note is sent once. */
  function act(method, part, fields) {
    last = last.then(async () => {
      const [typed, who] = [note.value, { author: author.value.trim() }];
      if (part === "notes" && !typed.trim()) return;
      async function save() {
        if (method === "DELETE") return send(method, `${path}/${part}?${new URLSearchParams(who)}`);
        await send(method, `${path}/${part}`, { ...fields, ...who, note: typed.trim() });
        keep((note.value = note.value.replace(typed, "")));
      }
      await saving(PARTS[part], save, page);
      refresh();
    });
  }

  const button = (id, text, action, more) =>
    h(
      "button",
      { id, type: "button", onclick: ({ detail }) => detail > 1 || act(...action), ...more },
      text,
    );
  const submit = (event) => (event.preventDefault(), act("POST", "notes"));
  const form = h(
    "form",
    { class: "row", onsubmit: submit },
    note,
    author,
    h("button", { id: "add" }, "Add note"),
  );

  const buttons = steady((seen, given, judged) => {
    const verdicts = Object.entries(VERDICTS).map(([verdict, text]) =>
      button(verdict, text, ["PUT", "verdict", { verdict }], {
        "aria-pressed": `${verdict === given}`,
      }),
    );
    return [
      h(
        "div",
        { class: "row" },
        button("acknowledge", seen ? "✓ Acknowledged" : "Acknowledge", ["PUT", "acknowledgement"], {
          class: !seen && "primary",
          disabled: seen,
        }),
        seen && button("undo", "Undo", ["DELETE", "acknowledgement"]),
      ),
      judged &&
        h(
          "div",
          { class: "row", role: "group", "aria-label": "Verdict" },
          h("span", { class: "muted spare" }, "Verdict"),
          verdicts,
          given != null && button("withdraw", "Clear", ["DELETE", "verdict"]),
        ),
    ];
  });
  const [whole, bar] = [card(), h("div", { class: "triage" })];

  return (incident, silence) => {
    const { acknowledged, verdict } = incident;
    author.hidden = me.name !== "";
    if (mayTriage()) {
      const [first, ...rest] = buttons(acknowledged != null, verdict, "verdict" in incident);
      if (!first.contains(silence.button)) first.append(silence.button);
      fill(bar, first, rest, form);
    } else
      fill(
        bar,
        aside(
          acknowledged ? "✓ Acknowledged. " : "Not acknowledged. ",
          verdict != null && `Verdict: ${VERDICTS[verdict].toLowerCase()}. `,
          "Your token may only read.",
        ),
      );
    return fill(whole, bar, silence.panel, mergedAcknowledgement(incident), lastNote(incident));
  };
}

const said = ({ author, note }) => [
  author !== "" && h("strong", {}, h("bdi", {}, author)),
  author !== "" && note !== "" && ": ",
  h("span", { class: "note" }, note),
];

/** Someone may be at work on an incident that has since become a part of this one. */
function mergedAcknowledgement({ acknowledged, absorbed = [], notes, timezone }) {
  const last = (id) =>
    notes.find(({ incident, action }) => incident === id && action.endsWith("acknowledged"));
  const seen = absorbed.map(last).find((note) => note?.action === "acknowledged");
  if (acknowledged != null || !seen) return null;
  return h(
    "p",
    {},
    "✓ An incident that merged into this one was acknowledged",
    seen.author !== "" && [" by ", h("strong", {}, h("bdi", {}, seen.author))],
    ", ",
    time(seen.at, timezone),
    ".",
  );
}

/** Whoever takes an incident over should not have to scroll for it. */
function lastNote({ notes, timezone }) {
  const last = notes.find(({ note }) => note);
  return (
    last &&
    h(
      "p",
      {},
      h("span", { class: "muted" }, "Last note, ", time(last.at, timezone), " "),
      said(last),
    )
  );
}

/** The newest first, by when each reached the service. An alert shows its own time. */
export function timeline({ incident: own, history, notes, timezone }) {
  const entry = (at, mark, shown, what) => ({
    at: Date.parse(at),
    item: h("li", {}, mark, time(shown, timezone), h("span", {}, what)),
  });
  const link = (id, text) => h("a", { href: address("incident", { id }) }, text);
  const alerts = history.map(({ at, status, time, summary, merged_into, incident, detector }) =>
    entry(at, badge(merged_into ? "merged" : status), time, [
      detector != null && [link(incident, detector), ": "],
      merged_into ? link(merged_into, summary) : summary,
    ]),
  );
  const whose = ({ incident }) =>
    own != null &&
    incident !== own &&
    h("span", { class: "muted" }, " (on ", link(incident, "a merged incident"), ")");
  const marks = ({ action, verdict }) =>
    ({ unacknowledged: "undone", verdict: VERDICTS[verdict]?.toLowerCase() ?? "no verdict" })[
      action
    ] ?? action;
  const remarks = notes.map((note) =>
    entry(note.at, badge(marks(note), "remark"), note.at, [said(note), whose(note)]),
  );
  const entries = [...remarks, ...alerts].sort((a, b) => b.at - a.at);
  return h(
    "ol",
    { class: "timeline" },
    entries.map(({ item }) => item),
  );
}
