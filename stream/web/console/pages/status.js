// What an incident or a detector is, and how it stands, in a word.

import { get } from "../api.js";
import { address, badge, h, time } from "../dom.js";

export const VERDICTS = { real: "Real", false_alarm: "False alarm", expected: "Expected" };

export const STARVING = ["full", "rejecting", "silent"];

const DOUBTFUL = ["warming-up", "waiting", "behind", "hub", "late_counts", "refitted"];

let detectors = [];

/** Fetches the detectors, which `zoneOf` and `kindOf` then know. Null if the service cannot tell. */
export const knownDetectors = () =>
  get("detectors").then(
    (found) => (detectors = found.detectors),
    () => null,
  );

/** A detector's time zone, or else that of the first. */
export const zoneOf = (detector) =>
  (detectors.find(({ name }) => name === detector) ?? detectors[0])?.timezone;

/** The service raises its own problems as `graphvigil`, which has no page. */
export const detectorLink = (name) =>
  name === "graphvigil" ? name : h("a", { href: address("detector", { name }) }, name);

/** Rules and outliers share the kind `subgraph`, so only their detectors tell them apart. */
export const kindOf = ({ kind, detector }) =>
  kind === "subgraph" ? (detectors.find(({ name }) => name === detector)?.method ?? "match") : kind;

export const statusBadge = ({ status, merged_into }) =>
  badge(merged_into ? "merged" : status === "resolved" ? "resolved" : "firing");

export const severityBadge = ({ severity }) => badge(severity, `severity ${severity}`);

export const tagLinks = ({ tags }) =>
  tags.map((tag) => h("a", { class: "tag", href: address("", { tag }) }, tag));

/** For a row of a list: an incident's or an episode's tags, and what people have done about it. */
export const marks = ({ tags, acknowledged, verdict, silenced_until, timezone }) => [
  tags.map((tag) => h("span", { class: "tag" }, tag)),
  acknowledged != null && h("span", {}, "✓ acknowledged"),
  verdict != null && h("span", {}, `verdict: ${VERDICTS[verdict].toLowerCase()}`),
  silenced_until != null && h("span", {}, "silenced until ", time(silenced_until, timezone)),
];

/** A detector's description and runbook, after a `lead`. Only a web address becomes a link. */
export function guidance({ kind, description, runbook }, lead) {
  if (kind === "health") return null; // They are about what the detector finds.
  const steps = /^https?:\/\/\S+$/.test(runbook)
    ? h("a", { href: runbook, target: "_blank", rel: "noreferrer" }, "Runbook")
    : runbook && `Runbook: ${runbook}`;
  return description || runbook
    ? h("p", { class: "guidance note" }, lead, description, description && runbook && " ", steps)
    : null;
}

export function conditionBadge({ condition }) {
  const tone = DOUBTFUL.includes(condition) ? "doubtful" : "failing";
  return badge(condition.replace(/[-_]/g, " "), condition === "watching" ? condition : tone);
}
