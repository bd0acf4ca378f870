// Builds elements. A string only ever becomes a text node, so users' text cannot become markup.

const FEW_COLUMNS = 4;
const SHORT_ID = 16;
const UNITS = { day: 86400, hour: 3600, minute: 60, second: 1 };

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

/** Makes those an element's children. One that it already has is not touched, and so keeps what the
 * reader has done to it. */
export function fill(parent, ...children) {
  const wanted = present(children);
  for (const child of [...parent.childNodes]) if (!wanted.includes(child)) child.remove();
  for (const [i, child] of wanted.entries())
    if (parent.childNodes[i] !== child) parent.insertBefore(child, parent.childNodes[i] ?? null);
  return parent;
}

/** `build`, but it gives the same elements again for as long as its arguments are equal. */
export function steady(build) {
  let key, built;
  return (...given) => (key === (key = JSON.stringify(given)) ? built : (built = build(...given)));
}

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

/** A column is `[title, cellOfRow]`, and then a class for its cells if it has one. Where there is no
 * room for many columns, each row is a block in which a cell has its own title. */
export function table(columns, rows, kinds = "") {
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const cells = (row, i) =>
    columns.map(([title, of, kind]) => h("td", { class: kind, "data-title": title }, of(row, i)));
  const body = h(
    "tbody",
    {},
    rows.map((row, i) => h("tr", {}, cells(row, i))),
  );
  const wide = columns.filter(([, , kind]) => kind !== "spare").length > FEW_COLUMNS;
  const whole = h(
    "table",
    { class: `${kinds} ${wide ? "wide" : ""}` },
    h("thead", {}, h("tr", {}, titles)),
    body,
  );
  return h("div", { class: "scrolls" }, whole);
}

/** Links to other pages of a list, from their addresses by text. Absent ones are left out. */
export const pager = (pages) =>
  h(
    "p",
    { class: "row" },
    Object.entries(pages).map(([text, href]) => href && h("a", { href }, text)),
  );

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size && size < 1e-3) return value.toExponential(1);
  return value.toLocaleString(
    "en",
    size < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
}

/** An attribute's value as it is, since rounding could make it look equal to another. */
export const exact = (value) => `${value ?? "–"}`;

/** The same in a table, where text may break between lines but a number may not. */
export const cell = (value, text = exact(value)) =>
  typeof value === "number"
    ? h("span", { class: "numeral", title: exact(value) }, text)
    : exact(value);

/** The same in a narrow column: a long tail of decimals is cut, and says so. */
export const brief = (value) => cell(value, exact(value).replace(/(\.0*\d{4})\d{3,}/, "$1…"));

/** A quantity such as money, whole but with its thousands marked, and with cents if it has any. */
export const amount = (value, cents = !Number.isInteger(value)) =>
  value.toLocaleString("en", {
    minimumFractionDigits: cents ? 2 : 0,
    maximumFractionDigits:
      Math.abs(value) < 1 ? 12 : Math.max(2, 14 - Math.floor(Math.log10(Math.abs(value)))),
  });

export const percent = (share) =>
  share == null ? "–" : share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });

export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** In its largest whole unit. */
export function duration(seconds) {
  const [unit, length] = Object.entries(UNITS).find(([, each]) => seconds >= each) ?? ["second", 1];
  return plural(Math.floor(seconds / length), unit);
}

const clocks = new Map();

/** What a clock in a zone shows at a time: the `day`, the `clock`, and the zone's short `name`. */
export function onTheWall(iso, timeZone = "UTC") {
  if (!clocks.has(timeZone)) {
    const two = ["month", "day", "hour", "minute", "second"].map((field) => [field, "2-digit"]);
    const options = { timeZone, timeZoneName: "short", year: "numeric", hourCycle: "h23" };
    clocks.set(
      timeZone,
      new Intl.DateTimeFormat("en-GB", { ...options, ...Object.fromEntries(two) }),
    );
  }
  const parts = clocks.get(timeZone).formatToParts(new Date(iso));
  const at = Object.fromEntries(parts.map(({ type, value }) => [type, value]));
  return {
    day: `${at.year}-${at.month}-${at.day}`,
    clock: `${at.hour}:${at.minute}:${at.second}`,
    name: at.timeZoneName,
  };
}

/** In the configured zone, where midnight is just the day. The reader's own time is in the tooltip. */
export function time(iso, zone) {
  const { day, clock, name } = onTheWall(iso, zone);
  const text = clock === "00:00:00" ? day : `${day} ${clock} ${name}`;
  return h("time", { datetime: iso, title: new Date(iso).toString() }, text);
}

export const address = (page, parameters = {}) => `#/${page}?${new URLSearchParams(parameters)}`;

/** A report has no service behind it to link to. */
export const linking = !document.body.classList.contains("report");

export function nodeName(id) {
  const text = h("bdi", { class: id.length <= SHORT_ID && "whole" }, id);
  return linking ? h("a", { href: address("node", { id }) }, text) : text;
}

/** Shows the nodes of a picture by their ids, with their names where they have any. */
export function namer({ nodes }) {
  const names = new Map(nodes.map(({ id, name }) => [id, name]));
  return (id) => [
    nodeName(id),
    names.get(id) ? [" ", h("bdi", { class: "muted" }, names.get(id))] : null,
  ];
}

export const nodeNames = (ids) => ids.map((id, i) => [i ? ", " : "", nodeName(id)]);
