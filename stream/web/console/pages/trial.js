// Tries a changed rule on the archive, and spells it out for the configuration.

import { send } from "../api.js";
import { aside, card, facts, fill, h, nodeNames, table, time } from "../dom.js";

const ABSENCES = { not_followed_by: "Not followed by", not_preceded_by: "Not preceded by" };
const SIZES = [100_000, 1_000_000, 10_000_000];
const PATIENCE_MS = 90_000;

/** Returns the card for a rule's page. Its form starts from the rule's `settings`. */
export function trialCard({ name, settings, timezone }) {
  const field = (title, name, value, placeholder, kind) =>
    h(
      "label",
      { class: kind },
      title,
      h("input", {
        name,
        value,
        placeholder,
        autocomplete: "off",
        autocapitalize: "off",
        spellcheck: "false",
      }),
    );
  const absences = Object.entries(ABSENCES).map(([key, title]) =>
    h(
      "div",
      { class: "row" },
      field(title, key, settings[key]?.template, "A template", "long"),
      field(
        `${title.replace(" by", "")} within`,
        `${key}_within`,
        settings[key]?.within,
        "Such as 30m",
      ),
    ),
  );
  const [run, outcome] = [h("button", { class: "primary" }, "Try it"), h("div")];
  const size = (value) =>
    h("option", { value, selected: value === SIZES[1] }, value.toLocaleString("en"));
  const form = h(
    "form",
    { class: "trial", onsubmit: submit, oninput: () => outcome.classList.add("stale") },
    h(
      "label",
      {},
      "Template",
      h(
        "textarea",
        { name: "template", rows: 3, required: true, autocapitalize: "off", spellcheck: "false" },
        settings.template,
      ),
    ),
    h(
      "div",
      { class: "row" },
      field("Within", "within", settings.within, "Such as 1h"),
      field("Group by", "group_by", settings.group_by.join(", "), "Roles or attributes"),
      field("Having", "having", settings.having, "Such as count > 5", "long"),
      h(
        "label",
        { class: "tick" },
        h("input", { type: "checkbox", name: "in_order", checked: settings.in_order }),
        "In order",
      ),
    ),
    h(
      "details",
      { open: Object.keys(ABSENCES).some((key) => settings[key]) },
      h("summary", {}, "What must not happen"),
      absences,
    ),
    h(
      "div",
      { class: "row" },
      h(
        "label",
        { class: "short" },
        "Newest events to read",
        h("select", { name: "events" }, SIZES.map(size)),
      ),
      run,
    ),
  );

  async function submit(event) {
    event.preventDefault();
    const [rule, events] = [ruleIn(form), Number(form.elements.events.value)];
    run.disabled = true;
    outcome.className = "";
    fill(outcome, h("p", { class: "muted" }, h("progress"), " Matching, for up to a minute…"));
    try {
      const trial = await send("POST", "trials", { detector: name, rule, events }, PATIENCE_MS);
      fill(outcome, result(trial, rule, settings, timezone));
    } catch (error) {
      fill(outcome, h("pre", { class: "notice", role: "alert" }, error.message));
    }
    run.disabled = false;
  }

  return card(
    "Try a change on the archive",
    aside("The running rule stays as it is, and nothing is delivered."),
    form,
    outcome,
  );
}

function ruleIn({ elements }) {
  const text = (name) => elements[name].value.trim() || null;
  const absence = (key) =>
    text(key) && { template: text(key), within: text(`${key}_within`) ?? "" };
  return {
    template: text("template"),
    within: text("within"),
    in_order: elements.in_order.checked,
    group_by: text("group_by"),
    having: text("having"),
    ...Object.fromEntries(Object.keys(ABSENCES).map((key) => [key, absence(key)])),
  };
}

function result(trial, rule, present, zone) {
  const { present_count, changed, added, dropped, start, end, complete, warnings } = trial;
  const noun = ({ having }) => (having ? "Groups" : "Matches");
  const columns = [
    ["Time", (each) => (each.time ? time(each.time, zone) : "–")],
    ["Found", ({ summary }) => summary],
    ["Roles", ({ roles }) => nodeNames(Object.values(roles).map(String)), "spare"],
  ];
  const list = (title, some) =>
    some?.count > 0 && [
      h("h3", {}, title, some.count > some.first.length && `, the first ${some.first.length}`),
      table(rule.having || present.having ? columns.slice(0, 2) : columns, some.first, "wide"),
    ];
  // JSON is YAML too.
  const yaml = Object.entries({ ...rule, alert: "any-match" })
    .filter(([, value]) => value)
    .map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  return [
    facts({
      [`${noun(present)} as it is`]: present_count?.toLocaleString("en"),
      [`${noun(rule)} with the change`]: changed.count.toLocaleString("en"),
      Added: added?.count.toLocaleString("en"),
      Dropped: dropped?.count.toLocaleString("en"),
      From: start && time(start, zone),
      To: end && time(end, zone),
    }),
    !complete && aside("Older edges were not read, so their matches are not counted."),
    warnings.map((warning) => h("p", { class: "banner" }, warning)),
    list("Added", added),
    list("Dropped", dropped),
    !(added?.count || dropped?.count) && list("Found", changed),
    h("h3", {}, "To keep the change"),
    aside(
      "Replace the rule's keys under ",
      h("code", {}, "subgraph"),
      " in the configuration with these, and reload it.",
    ),
    h("pre", {}, yaml.join("\n")),
  ];
}
