// Draws a picture of the graph, by Cytoscape.js. Zooming moves the nodes apart, and keeps their size.

import { address, exact, h, linking, number } from "./dom.js";
import { drawing, keys, SLICES, zoomButtons } from "./drawing.js";

const LABELLED = 24;
const SHARPNESS = 3;
const KM_A_DEGREE = 111.2;

/** Whether there are coordinates for all of what the picture is of. */
export const isMapped = (picture) => picture.nodes.every((node) => node.at || !node.inside);

/** `marks` may have `unexpected` and `missing` pairs, the `blamed` node, and `cluster`, `map` and the
 * set of a cluster's `strongest` nodes; or `arrows`, each with a `source`, a `target`, a `type` and a `text`; or
 * `detectors`, each of which gives a slice of its colour to the nodes that name it. */
export function network(picture, marks, label, legend) {
  const caption = h("p", { class: "hover muted" });
  let zoom = () => {};
  const canvas = drawing("network", label, (element, colours) => {
    const graph = cytoscape({
      container: element,
      elements: elementsOf(picture, marks),
      style: styleOf(colours),
      layout: {
        name: marks.map ? "preset" : "circle",
        fit: false,
        boundingBox: { x1: 0, y1: 0, w: 600, h: 600 },
      },
      userZoomingEnabled: false,
      boxSelectionEnabled: false,
      autounselectify: true,
    });
    if (!marks.map)
      graph
        .layout({
          name: "cose",
          animate: false,
          fit: false,
          nodeRepulsion: 40000,
          idealEdgeLength: 60,
        })
        .run();
    zoom = zoomer(graph, marks.map);
    if (matchMedia("print").matches) (zoom(), element.append(printed(graph)));
    const resizing = new ResizeObserver(() => zoom());
    resizing.observe(element);
    graph.on(
      "mouseover tapstart",
      "node",
      ({ target }) => (caption.textContent = described(target.data("node"))),
    );
    graph.on("mouseout", "node", () => (caption.textContent = ""));
    if (linking)
      graph.on(
        "dbltap",
        "node",
        ({ target }) => (location.hash = address("node", { id: target.data("node").id })),
      );
    return () => (resizing.disconnect(), graph.destroy());
  });
  const buttons = zoomButtons((factor) => zoom(factor));
  return h("figure", {}, buttons, canvas, caption, h("figcaption", {}, keys(legend)));
}

/** The library paints at the next frame, which printing does not wait for. This copy is painted now. */
function printed(graph) {
  const [width, height] = [SHARPNESS * graph.width(), SHARPNESS * graph.height()];
  const canvas = h("canvas", { class: "printed", width, height });
  const pan = { x: SHARPNESS * graph.pan("x"), y: SHARPNESS * graph.pan("y") };
  graph.renderTo(canvas.getContext("2d"), SHARPNESS * graph.zoom(), pan, 1);
  return canvas;
}

function described({ id, name, label, attrs = {}, observed, expected, degree }) {
  const counts =
    observed == null ? [] : [`${number(observed)} against ${number(expected)} expected`];
  const values = Object.entries(attrs).map(([name, value]) => `${name} ${exact(value)}`);
  const facts = [...counts, ...values, ...(degree == null ? [] : [`degree ${degree}`])];
  return [[id, name, label].filter(Boolean).join(" · "), facts.join(", ")]
    .filter(Boolean)
    .join(": ");
}

/** Users' ids never become the library's, whose selectors would read them. */
function elementsOf(picture, marks) {
  const { unexpected = [], missing = [], arrows = [], blamed, cluster, strongest, map } = marks;
  const nodes = picture.nodes.filter((node) => node.at || !map);
  const own = new Map(nodes.map((node, i) => [node.id, `n${i}`]));
  const inside = new Set(nodes.filter((node) => node.inside).map((node) => node.id));
  const named = new Set([...(strongest ?? inside), ...unexpected.flat(), ...missing.flat()]);
  const most = Math.max(...nodes.map((node) => node.observed ?? 0), 1e-9);
  const centre = nodes.find((node) => node.inside);
  const edges = new Map();
  const plain = picture.edges.map((pair) => [
    pair,
    !marks.detectors && pair.every((id) => inside.has(id)) ? "within" : "",
  ]);
  for (const [pair, classes] of [
    ...plain,
    ...unexpected.map((p) => [p, "unexpected"]),
    ...missing.map((p) => [p, "missing"]),
  ]) {
    const [source, target] = pair.map((id) => own.get(id)).sort();
    if (source && target)
      edges.set(`${source} ${target}`, {
        data: { source, target },
        classes: [classes, cluster ? "cluster" : ""],
      });
  }
  for (const arrow of arrows) {
    const data = { source: own.get(arrow.source), target: own.get(arrow.target) };
    edges.set(`${data.source} ${data.target} ${arrow.type}`, {
      data: { ...data, text: arrows.length <= LABELLED ? arrow.text : "" },
      classes: ["within", "arrow"],
    });
  }
  const drawn = nodes.map((node) => ({
    data: {
      id: own.get(node.id),
      node,
      ...(node.inside && marks.detectors && slicesOf(node.detectors, marks.detectors)),
      text:
        named.has(node.id) || nodes.length <= LABELLED
          ? (node.name || node.id) + (node.role ? ` (${node.role})` : "")
          : "",
      size: cluster
        ? 6 + 16 * Math.sqrt(Math.max(0, node.observed) / most)
        : node.inside
          ? 20
          : named.has(node.id)
            ? 14
            : 10,
    },
    position: map ? projected(node, centre) : undefined,
    classes: [
      node.inside && "inside",
      node.inside && marks.detectors && "sliced",
      node.id === blamed && "blamed",
      cluster && "cluster",
      strongest?.has(node.id) === false && node.inside && "lesser",
    ].filter(Boolean),
  }));
  return [...drawn, ...edges.values()];
}

function slicesOf(own, detectors) {
  const sizes = Array(SLICES).fill(0);
  for (const name of own) sizes[Math.min(detectors.indexOf(name), SLICES - 1)] += 100 / own.length;
  return Object.fromEntries(sizes.map((size, i) => [`slice${i}`, size]));
}

/** North is up. Degrees are flattened around `centre`, and across the date line. */
function projected({ at: [x, y], degrees }, { at: [x0, y0] }) {
  if (!degrees) return { x, y: -y };
  const east = ((x - x0 + 540) % 360) - 180;
  return { x: KM_A_DEGREE * east * Math.cos((y0 * Math.PI) / 180), y: -KM_A_DEGREE * y };
}

function styleOf(colours) {
  const rules = {
    node: {
      width: "data(size)",
      height: "data(size)",
      label: "data(text)",
      "background-color": colours.edge,
      color: colours.text,
      "font-size": 11,
      "text-valign": "bottom",
      "text-margin-y": 3,
      "text-max-width": 140,
      "text-wrap": "ellipsis",
      "text-outline-color": colours.card,
      "text-outline-width": 2,
    },
    "node[text != '']": { "z-index": 1 },
    "node.inside": { "background-color": colours.accent, "font-weight": "bold", "z-index": 2 },
    "node.inside.cluster": {
      "background-color": colours.alarm,
      "border-width": 1,
      "border-color": colours.card,
    },
    "node.inside.cluster.lesser": { "background-color": colours.warning, "z-index": 1 },
    "node.sliced": Object.fromEntries(
      Array.from({ length: SLICES }, (_, i) => [
        [`pie-${i + 1}-background-color`, colours[`slice-${i}`]],
        [`pie-${i + 1}-background-size`, `data(slice${i})`],
      ]).flat(),
    ),
    "node.blamed": { "border-width": 4, "border-color": colours.alarm, "z-index": 3 },
    "node.high": { "text-valign": "top", "text-margin-y": -3 },
    "node.crowded": { label: "" },
    edge: { width: 1, "line-color": colours.edge, opacity: 0.45, "curve-style": "straight" },
    "edge.within": { width: 2, "line-color": colours.accent, opacity: 1, "z-index": 1 },
    "edge.within.cluster": { "line-color": colours.alarm, width: 1.5, opacity: 0.45 },
    "edge.arrow": {
      "curve-style": "bezier",
      "target-arrow-shape": "triangle",
      "target-arrow-color": colours.accent,
      "arrow-scale": 1.4,
      label: "data(text)",
      color: colours.text,
      "font-size": 11,
      "text-wrap": "wrap",
      "text-background-color": colours.card,
      "text-background-opacity": 1,
      "text-background-padding": 2,
      "text-outline-color": colours.card,
      "text-outline-width": 2,
    },
    "edge.missing": {
      width: 1.5,
      "line-color": colours.warning,
      "line-style": "dashed",
      opacity: 1,
      "z-index": 2,
    },
    "edge.unexpected": { width: 3.5, "line-color": colours.alarm, opacity: 1, "z-index": 3 },
  };
  return Object.entries(rules).map(([selector, style]) => ({ selector, style }));
}

/** Returns `zoom(factor)`, where 0 goes back to the start. A map starts close to its cluster. */
function zoomer(graph, map) {
  const places = new Map(graph.nodes().map((node) => [node.id(), { ...node.position() }]));
  const box = (nodes) =>
    ["x", "y"].map((axis) => {
      const values = nodes.map((node) => places.get(node.id())[axis]);
      const [low, high] = [Math.min(...values), Math.max(...values)];
      return { middle: (low + high) / 2, span: high - low };
    });
  const whole = box(graph.nodes());
  const lengths = graph
    .edges()
    .map((edge) => Math.hypot(...box(edge.connectedNodes()).map(({ span }) => span)));
  const usual = lengths.sort((a, b) => a - b)[lengths.length >> 1] ?? 0;
  const near = box(graph.nodes(".inside")).map(({ middle, span }) => ({
    middle,
    span: span + 2 * usual,
  }));
  const longest = Math.max(...graph.nodes().map((node) => node.data("text").length));
  const margin = Math.min(144, Math.max(80, 7 * longest));
  let factor = 1;
  return (by = 1) => {
    factor = by ? factor * by : 1;
    graph.resize();
    const room = [graph.width() - margin, graph.height() - 70];
    const fitting = (axes) => axes.map(({ span }, i) => room[i] / (span || Infinity) || Infinity);
    const close = Math.min(...fitting(near)) / 1.1;
    const zoomed = map && close > Math.min(...fitting(whole)) && close < Infinity;
    const [x, y] = zoomed ? near : whole;
    const even = zoomed ? close : Math.min(...fitting(whole));
    const scales = (map ? [even, even] : fitting(whole)).map(
      (scale) => factor * (scale < Infinity ? scale : 1),
    );
    graph.nodes().positions((node) => ({
      x: (places.get(node.id()).x - x.middle) * scales[0] + graph.width() / 2,
      y: (places.get(node.id()).y - y.middle) * scales[1] + graph.height() / 2,
    }));
    // A label below a node at the top would cover the heads of the arrows that come up to it.
    for (const node of graph.edges(".arrow").connectedNodes())
      node.toggleClass("high", node.position("y") < graph.height() / 2);
    graph.pan(by ? { x: graph.pan("x") * by, y: graph.pan("y") * by } : { x: 0, y: 0 });
    thinLabels(graph);
  };
}

/** A label gives way to a more important one that it would overlap. */
function thinLabels(graph) {
  const weight = (node) =>
    100 * node.hasClass("blamed") + 50 * node.hasClass("inside") + node.data("size");
  const taken = [];
  for (const node of graph.nodes("[text != '']").sort((a, b) => weight(b) - weight(a))) {
    const own = { ...node.position(), half: Math.min(70, 3.4 * node.data("text").length) };
    const crowded =
      taken.length >= LABELLED ||
      taken.some(
        ({ x, y, half }) => Math.abs(x - own.x) < half + own.half && Math.abs(y - own.y) < 17,
      );
    node.toggleClass("crowded", crowded);
    if (!crowded) taken.push(own);
  }
}
