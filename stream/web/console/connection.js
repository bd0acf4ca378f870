// Tells the reader whether the service is at work, and which of their changes did not reach it.

import { follow, pulse } from "./api.js";
import { h } from "./dom.js";

const PAUSE_MS = 2000;
const STATES = {
  live: ["Live"],
  connecting: ["Connecting"],
  refused: [""],
  offline: ["Offline", "The service cannot be reached. It may not be watching."],
  unanswered: ["No answer", "The service has stopped answering. It may not be watching."],
  stalled: ["Stalled", "The service is starting, overloaded or stuck, and is applying no events."],
};

/** Keeps the header's status and the warning under it true, and calls `arrived` with each alert. */
export async function watchService(arrived) {
  let [health, streaming] = ["connecting", false];
  function show() {
    const state = health === "live" && !streaming ? "connecting" : health;
    const [label, warning = ""] = STATES[state];
    const [status, outage] = ["#connection", "#outage"].map((id) => document.querySelector(id));
    if (status.className === state) return;
    Object.assign(status, { textContent: label, className: state });
    outage.textContent = warning;
  }
  follow(arrived, (connected) => ((streaming = connected), show()));
  for (;;) {
    health = await pulse().then(() => "live", stateAfter);
    show();
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

function stateAfter({ status, timedOut }) {
  if (timedOut) return "unanswered";
  return { 401: "refused", 403: "refused", 503: "stalled" }[status] ?? "offline";
}

const failures = new Map();

/** Runs `save`, and returns whether it worked. A failure stays on every page, with a link back to
 * this one, until the reader dismisses it or the same `what` is saved from the same page. */
export async function saving(what, save, href = location.hash) {
  const key = `${what} ${href}`;
  const forget = () => (failures.get(key)?.remove(), failures.delete(key));
  try {
    await save();
    forget();
    return true;
  } catch (error) {
    forget();
    const notice = h(
      "p",
      { class: "notice row", role: "alert" },
      h("span", {}, h("a", { href }, `Your ${what}`), ` was not saved. ${error.message}`),
      h("button", { type: "button", onclick: forget }, "Dismiss"),
    );
    failures.set(key, document.querySelector("#unsaved").appendChild(notice));
    return false;
  }
}
