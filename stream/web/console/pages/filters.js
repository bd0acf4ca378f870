// The filters over a list of episodes or incidents. They are part of the page's address.

import { address, h } from "../dom.js";
import { VERDICTS } from "./status.js";

const CHOICES = {
  open: ["Status", { true: "Open", false: "Resolved" }],
  min_severity: ["Severity", { warning: "Warning or more", critical: "Critical" }],
  kind: ["Kind", { subgraph: "Rule or outlier", cluster: "Cluster", health: "Health" }],
  detector: ["Detector", {}],
  tag: ["Tag", {}],
  acknowledged: ["Acknowledged", { false: "No", true: "Yes" }],
  verdict: ["Verdict", { ...VERDICTS, none: "None yet" }],
};

/** Returns the `element`, the present `query`, and `offer`, which takes the service's detectors.
 * The filters named in `without` are left out. On a phone, all are folded away until one is set. */
export function filters(page, parameters, refresh, without = []) {
  const given = Object.fromEntries(parameters);
  const selects = Object.entries(CHOICES)
    .filter(([name]) => !without.includes(name))
    .map(([name, [title, options]]) => {
      const texts = Object.entries({ "": "Any", ...options });
      const select = h(
        "select",
        { name },
        texts.map(([value, text]) => h("option", { value }, text)),
      );
      add(select, [given[name] ?? ""]);
      select.value = given[name] ?? "";
      return h("label", {}, title, select);
    });
  const node = h("input", {
    name: "node",
    type: "search",
    value: given.node,
    placeholder: "Its id",
  });
  function changed() {
    const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    own.query = Object.fromEntries(values.filter(([, value]) => value));
    history.replaceState(null, "", address(page, own.query));
    refresh();
  }
  const form = h(
    "form",
    {
      class: "row",
      "aria-label": "Filters",
      oninput: changed,
      onsubmit: (event) => event.preventDefault(),
    },
    selects,
    h("label", {}, "Node", node),
  );
  const open = parameters.size > 0 || !matchMedia("(max-width: 560px)").matches;
  const own = {
    element: h("details", { class: "filters", open }, h("summary", {}, "Filters"), form),
    query: given,
    offer(detectors) {
      add(form.elements.detector, detectors?.map(({ name }) => name) ?? []);
      add(form.elements.tag, detectors?.flatMap(({ tags }) => tags).sort() ?? []);
    },
  };
  return own;
}

function add(select, values) {
  const known = [...select.options].map((option) => option.value);
  const fresh = [...new Set(values)].filter((value) => !known.includes(value));
  select.append(...fresh.map((value) => h("option", { value }, value)));
}
