// How an incident or a detector stands, in a word.

import { badge } from "../dom.js";

export const VERDICTS = { real: "Real", false_alarm: "False alarm", expected: "Expected" };

export const STARVING = ["full", "rejecting", "silent"];

const DOUBTFUL = [
  "warming-up",
  "waiting",
  "behind",
  "hub",
  "late_counts",
  "refitted",
];

export const statusBadge = ({ status, merged_into }) =>
  badge(merged_into ? "merged" : status === "resolved" ? "resolved" : "firing");

export function conditionBadge({ condition }) {
  const tone = DOUBTFUL.includes(condition) ? "doubtful" : "failing";
  return badge(condition.replace(/[-_]/g, " "), condition === "watching" ? condition : tone);
}
