// The audit log: who changed what.

import { get } from "../api.js";
import { address, card, empty, h, pager, table, time } from "../dom.js";
import { knownDetectors, zoneOf } from "./status.js";

const OPERATIONS = {
  acknowledge: ["Acknowledged", "incident"],
  withdraw_acknowledgement: ["Took back an acknowledgement", "incident"],
  add_note: ["Added a note", "incident"],
  give_verdict: ["Gave a verdict", "incident"],
  withdraw_verdict: ["Took back a verdict", "incident"],
  acknowledge_episode: ["Acknowledged", "episode"],
  withdraw_episode_acknowledgement: ["Took back an acknowledgement", "episode"],
  add_episode_note: ["Added a note", "episode"],
  create_silence: ["Made a silence", "silences"],
  end_silence: ["Ended a silence", "silences"],
  create_subscription: ["Created a subscription"],
  delete_subscription: ["Deleted a subscription"],
  try_rule: ["Tried a changed rule"],
};

export function changesPage(parameters) {
  const { before, ...filters } = Object.fromEntries(parameters);
  const who = ({ author }) =>
    author
      ? h("a", { href: address("changes", { author }) }, h("bdi", {}, author))
      : h("span", { class: "muted" }, "No named token");
  const subject = ({ operation, subject: id }) => {
    const page = OPERATIONS[operation]?.[1];
    return page
      ? h("a", { href: address(page, { id }) }, `${page.replace(/s$/, "")} ${id.slice(0, 8)}`)
      : id;
  };
  const columns = [
    ["When", ({ at }) => time(at, zoneOf())],
    ["Who", who],
    ["Did", ({ operation }) => OPERATIONS[operation]?.[0] ?? operation.replaceAll("_", " ")],
    ["To", subject],
  ];
  return {
    title: "Changes",
    head: h("h1", {}, filters.author ? `Changes by ${filters.author}` : "Who changed what"),
    load: async () => (await knownDetectors(), get("changes", { ...filters, before })),
    render: ({ changes, next }) =>
      changes.length
        ? card(
            null,
            table(columns, changes, "wide tall"),
            pager({
              Newest: before != null && address("changes", filters),
              Older: next != null && address("changes", { ...filters, before: next }),
            }),
          )
        : empty("No changes so far", "What people do here and through the API is listed here."),
  };
}
