// An element that a library draws into: once it is on the page, and again when the colours change.

import { h } from "./dom.js";

const NAMES = ["text", "muted", "line", "edge", "card", "accent", "alarm", "warning", "good"];
/** The number of colours that tell detectors apart. */
export const SLICES = 8;
NAMES.push(...Array.from({ length: SLICES }, (_, i) => `slice-${i}`));

class Drawing extends HTMLElement {
  connectedCallback() {
    const colours = {};
    for (const name of NAMES) {
      this.style.color = `var(--${name})`;
      colours[name] = getComputedStyle(this).color;
    }
    this.dispose = this.draw(this, colours);
  }

  disconnectedCallback() {
    this.dispose();
    this.replaceChildren();
  }
}
customElements.define("gv-drawing", Drawing);

/** `draw(element, colours)` returns the function that undoes it. `label` says what it shows. */
export function drawing(kind, label, draw) {
  return Object.assign(new Drawing(), { className: kind, role: "img", ariaLabel: label, draw });
}

/** `zoom(factor)` goes back to the start for 0. */
export function zoomButtons(zoom) {
  const button = (text, name, factor) =>
    h("button", { type: "button", "aria-label": name, onclick: () => zoom(factor) }, text);
  return h(
    "div",
    { class: "zoom" },
    button("+", "Zoom in", 1.5),
    button("−", "Zoom out", 1 / 1.5),
    button("Fit", "Fit the picture", 0),
  );
}

/** A legend, from texts by the class of their keys. */
export const keys = (legend) =>
  Object.entries(legend).map(([kind, text]) =>
    h("span", {}, h("i", { class: `key ${kind}` }), text),
  );

export function redraw() {
  for (const element of document.querySelectorAll("gv-drawing")) {
    element.disconnectedCallback();
    element.connectedCallback();
  }
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
matchMedia("print").addEventListener("change", redraw);
