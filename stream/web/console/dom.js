// Builds elements. A string only ever becomes a text node, so users' text cannot become markup.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const present = (...children) =>
  children.flat(Infinity).filter((child) => child !== false && child != null);

export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);

export const aside = (...children) => h("p", { class: "muted" }, children);

export const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);

export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("h2", {}, title), aside(advice));

/** `values` by their names. Absent ones are left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value != null && value !== false);
  const pairs = known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts" }, pairs);
}

/** A column is `[title, cellOfRow]`, and then a class for its cells if it has one. */
export function table(columns, rows) {
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const cells = (row, i) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row, i)));
  const body = h(
    "tbody",
    {},
    rows.map((row, i) => h("tr", {}, cells(row, i))),
  );
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), body));
}

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size && size < 1e-3) return value.toExponential(1);
  return value.toLocaleString(
    "en",
    size < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
}

/** An attribute's value, which rounding could make look equal to another. */
export const exact = (value) =>
  typeof value === "number" ? `${+value.toPrecision(Math.abs(value) < 1 ? 3 : 7)}` : (value ?? "–");

export const percent = (share) =>
  share == null ? "–" : share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });

export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** In UTC, as in the alerts. The reader's own time is in the tooltip. */
export function time(iso) {
  const text = `${iso.slice(0, 10)} ${iso.slice(11, 19)} UTC`.replace(" 00:00:00 UTC", "");
  return h("time", { datetime: iso, title: new Date(iso).toString() }, text);
}

export const address = (page, parameters = {}) => `#/${page}?${new URLSearchParams(parameters)}`;

/** A report has no service behind it to link to. */
export const linking = !document.body.classList.contains("report");

export const nodeName = (id) =>
  linking ? h("a", { href: address("node", { id }) }, h("bdi", {}, id)) : h("bdi", {}, id);

/** Shows the nodes of a picture by their ids, with their names where they have any. */
export function namer({ nodes }) {
  const names = new Map(nodes.map(({ id, name }) => [id, name]));
  return (id) => [
    nodeName(id),
    names.get(id) ? [" ", h("bdi", { class: "muted" }, names.get(id))] : null,
  ];
}

export const nodeNames = (ids) => ids.map((id, i) => [i ? ", " : "", nodeName(id)]);
