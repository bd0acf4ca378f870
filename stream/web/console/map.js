// Draws areas shaded by relative risk, with clusters outlined on them. It is plain SVG.

import { h, number } from "./dom.js";
import { drawing, keys, zoomButtons } from "./drawing.js";

const STEPS = [0.5, 0.8, 1.25, 2, 4];
const SIDE = 1000;

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const shade = ({ observed, expected }) =>
  expected > 0 ? `risk-${STEPS.filter((step) => observed / expected >= step).length}` : "risk-none";

/** The least x and y, and the greatest. */
function boxOf(points) {
  const box = [Infinity, Infinity, -Infinity, -Infinity];
  for (const point of points)
    for (const axis of [0, 1]) {
      box[axis] = Math.min(box[axis], point[axis]);
      box[axis + 2] = Math.max(box[axis + 2], point[axis]);
    }
  return box;
}

/** North is up. Degrees are flattened around the middle place, and across the date line. */
function projection(points, degrees) {
  const middle = (axis) => points.map((p) => p[axis]).sort((a, b) => a - b)[points.length >> 1];
  const [x0, y0] = [middle(0), middle(1)];
  const narrow = Math.cos((y0 * Math.PI) / 180);
  const flat = ([x, y]) => [degrees ? (((x - x0 + 540) % 360) - 180) * narrow : x - x0, y0 - y];
  const [left, top, right, bottom] = boxOf(points.map(flat));
  const scale = SIDE / (Math.max(right - left, bottom - top) || 1);
  return (point) => flat(point).map((value) => value * scale);
}

/** By id: the node, its path and the corners of its box. A node without an outline is a dot. */
function shapesOf(nodes, { outlines = {}, degrees = nodes.some((node) => node.degrees) }) {
  const known = new Map(Object.keys(outlines).map((id) => [id, { id }]));
  for (const node of nodes)
    if (known.has(node.id) || (node.at && node.degrees === degrees)) known.set(node.id, node);
  const ringsOf = ({ id, at }) => (Object.hasOwn(outlines, id) ? outlines[id] : [[at]]);
  const project = projection([...known.values()].flatMap(ringsOf).flat(), degrees);
  return new Map(
    [...known].map(([id, node]) => {
      const rings = ringsOf(node).map((ring) => ring.map(project));
      const d = rings.map((ring) => `M${ring.map((p) => p.map((v) => v.toFixed(3))).join("L")}Z`);
      const box = boxOf(rings.flat());
      const kind = rings[0].length > 1 ? "area" : "dot";
      return [id, { node, d: d.join(""), kind, corners: [box.slice(0, 2), box.slice(2)] }];
    }),
  );
}

function described({ id, name, observed, expected }) {
  const title = [id, name].filter(Boolean).join(" · ");
  if (observed == null) return title;
  const ratio = expected > 0 ? `, a ratio of ${number(observed / expected)}` : "";
  return `${title}: ${number(observed)} against ${number(expected)} expected${ratio}`;
}

/** `nodes` are a picture's, and `boundaries` has `outlines` by id. A cluster has `nodes` (ids), a
 * `kind` that `legend` explains, and perhaps a `label`. With `close`, the map starts near them. */
export function areaMap(nodes, boundaries, clusters, { label, legend, close = false }) {
  const shapes = shapesOf(nodes, boundaries ?? {});
  const caption = h("p", { class: "hover muted" });
  const filled = ({ node, d, kind }) =>
    Object.assign(svg("path", { d, class: `${kind} ${shade(node)}` }), { node });
  const marked = clusters
    .map((cluster) => ({ ...cluster, own: cluster.nodes.flatMap((id) => shapes.get(id) ?? []) }))
    .filter(({ own }) => own.length)
    .reverse();
  // A cluster's members are drawn again over their thick borders, which leaves only the outer one.
  const borders = marked.map(({ own, kind }) =>
    svg(
      "g",
      { class: `outlined ${kind}` },
      own.map((shape) => svg("path", { d: shape.d, class: `border ${shape.kind}` })),
      own.map(filled),
    ),
  );
  const labelled = new Set();
  const labels = marked
    .filter((cluster) => cluster.label)
    .map(({ own, label, kind }) => {
      const free = own.filter((shape) => !labelled.has(shape));
      const row = (free.length ? free : own).toSorted((a, b) => a.corners[0][0] - b.corners[0][0]);
      const middle = row[row.length >> 1];
      labelled.add(middle);
      const [x, y] = [0, 1].map((axis) => (middle.corners[0][axis] + middle.corners[1][axis]) / 2);
      return svg("text", { x, y, class: kind }, label);
    });
  const picture = svg("svg", {}, [...shapes.values()].map(filled), borders, labels);
  picture.addEventListener("pointerover", ({ target }) => {
    caption.textContent = target.node ? described(target.node) : "";
  });

  const near = close && marked.length > 0;
  const shown = near ? marked.flatMap(({ own }) => own) : [...shapes.values()];
  const zoom = zoomer(picture, boxOf(shown.flatMap(({ corners }) => corners)), near ? 1.6 : 1.05);
  const canvas = drawing("map", label, (element) => {
    element.append(picture);
    const resizing = new ResizeObserver(() => zoom());
    resizing.observe(element);
    return () => resizing.disconnect();
  });
  const ranges = [...STEPS, null].map((step, i) =>
    !i ? `under ${step}` : step ? `${STEPS[i - 1]}–${step}` : `${STEPS[i - 1]} or more`,
  );
  const shades = Object.fromEntries(ranges.map((text, i) => [`risk-${i}`, text]));
  if ([...shapes.values()].some(({ node }) => shade(node) === "risk-none"))
    shades["risk-none"] = "no figure";
  return h(
    "figure",
    {},
    zoomButtons(zoom),
    canvas,
    caption,
    h("figcaption", {}, keys(legend), h("span", {}, "Observed over expected:"), keys(shades)),
  );
}

/** Returns `zoom(factor)`, where 0 goes back to the start. The map can be dragged. */
function zoomer(picture, [left, top, right, bottom], margin) {
  const start = { x: (left + right) / 2, y: (top + bottom) / 2, factor: 1 };
  let view = { ...start };
  let unit = 1;
  function zoom(by = 1) {
    view = by ? { ...view, factor: view.factor * by } : { ...start };
    const { width, height } = picture.getBoundingClientRect();
    if (!width) return;
    const fitting = Math.max((right - left) / width, (bottom - top) / height) || SIDE / width;
    unit = (margin * fitting) / view.factor;
    const size = [width * unit, height * unit];
    picture.setAttribute("viewBox", [view.x - size[0] / 2, view.y - size[1] / 2, ...size]);
    picture.style.setProperty("--unit", unit);
  }
  // Browsers disagree on the `movementX` of a finger, so the pointer's last place is kept here.
  let held = null;
  picture.addEventListener("pointerdown", (event) => event.isPrimary && (held = event));
  picture.addEventListener("pointermove", (event) => {
    if (!event.buttons || event.pointerId !== held?.pointerId) return;
    const [right, down] = [event.clientX - held.clientX, event.clientY - held.clientY];
    [view, held] = [{ ...view, x: view.x - right * unit, y: view.y - down * unit }, event];
    zoom();
  });
  return zoom;
}
