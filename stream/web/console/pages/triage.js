// What people do about an incident, and the timeline of that and of its alerts.

import { send } from "../api.js";
import { address, badge, card, fill, h, steady, time } from "../dom.js";
import { VERDICTS } from "./status.js";

/** Returns `controls(incident)`, and `reached`, to call whenever the service has answered.
 *
 * No button turns into its opposite, so a second click can only say the same again. Whatever has
 * been typed goes with the next action, and stays until the service has it. */
export function triage(path, refresh) {
  const field = (id, name, maxlength, more) =>
    h("input", { id, "aria-label": name, placeholder: name, maxlength, ...more });
  const note = field("note", "Note", 2000, { autocomplete: "off" });
  const author = field("author", "Your name", 100, {
    value: localStorage.author,
    oninput: () => (localStorage.author = author.value),
  });
  const problem = h("p", { class: "notice", role: "alert" });
  let [last, outage] = [Promise.resolve(), false];

  /** One after the other, so that a note is sent once. */
  function act(method, part, fields) {
    last = last.then(async () => {
      const [typed, who] = [note.value, { author: author.value.trim() }];
      if (part === "notes" && !typed.trim()) return;
      try {
        if (method === "DELETE") await send(method, `${path}/${part}?${new URLSearchParams(who)}`);
        else {
          await send(method, `${path}/${part}`, { ...fields, ...who, note: typed.trim() });
          note.value = note.value.replace(typed, "");
        }
        problem.textContent = "";
      } catch (error) {
        problem.textContent = `That was not saved. ${error.message}`;
        outage = error.status === 0 || error.status >= 500;
      }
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

  const buttons = steady((seen, given) => {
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

  function controls(incident) {
    fill(bar, buttons(incident.acknowledged != null, incident.verdict), form);
    return fill(whole, bar, problem, lastNote(incident));
  }

  function reached() {
    if (outage) [problem.textContent, outage] = ["", false];
  }

  return { controls, reached };
}

const said = ({ author, note }) => [
  author !== "" && h("strong", {}, h("bdi", {}, author)),
  author !== "" && note !== "" && ": ",
  h("span", { class: "note" }, note),
];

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
export function timeline({ history, notes, timezone }) {
  const entry = (at, mark, shown, what) => ({
    at: Date.parse(at),
    item: h("li", {}, mark, time(shown, timezone), h("span", {}, what)),
  });
  const alerts = history.map(({ at, status, time, summary, merged_into: id }) =>
    id
      ? entry(at, badge("merged"), time, h("a", { href: address("incident", { id }) }, summary))
      : entry(at, badge(status), time, summary),
  );
  const marks = ({ action, verdict }) =>
    ({ unacknowledged: "undone", verdict: VERDICTS[verdict]?.toLowerCase() ?? "no verdict" })[
      action
    ] ?? action;
  const remarks = notes.map((note) =>
    entry(note.at, badge(marks(note), "remark"), note.at, said(note)),
  );
  const entries = [...remarks, ...alerts].sort((a, b) => b.at - a.at);
  return h(
    "ol",
    { class: "timeline" },
    entries.map(({ item }) => item),
  );
}
