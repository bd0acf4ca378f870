// Charts, by Chart.js.

import { duration, h, number, onTheWall } from "./dom.js";
import { drawing } from "./drawing.js";

const DASHES = [[], [10, 4], [2, 3], [10, 3, 2, 3]];

function chart(label, configure) {
  return drawing("chart", label, (element, colours) => {
    Object.assign(Chart.defaults, { color: colours.muted, borderColor: colours.line });
    Chart.defaults.font.family = getComputedStyle(element).fontFamily;
    const { labels, datasets, x, y, tooltip = {} } = configure(colours);
    const axis = ({ name, ...rest }) => ({ title: { display: !!name, text: name }, ...rest });
    const drawn = new Chart(element.appendChild(h("canvas")), {
      data: { labels, datasets },
      options: {
        animation: false,
        locale: "en",
        maintainAspectRatio: false,
        interaction: { mode: labels ? "index" : "nearest", axis: "x", intersect: false },
        scales: {
          x: axis({
            grid: { display: false },
            ticks: { maxRotation: 0, autoSkipPadding: 16 },
            ...x,
          }),
          y: axis({ beginAtZero: true, ...y }),
        },
        plugins: {
          legend: {
            position: "bottom",
            labels: { usePointStyle: true, pointStyleWidth: 24, filter: (item) => item.text },
          },
          tooltip: { callbacks: tooltip, filter: (item) => !item.dataset.overlay },
        },
      },
    });
    return () => drawn.destroy();
  });
}

const line = (label, data, colour, more = {}) => ({
  type: "line",
  label,
  data,
  borderColor: colour,
  backgroundColor: colour,
  borderWidth: 2,
  pointRadius: 0,
  pointStyle: "line",
  ...more,
});

/** Times as short as they can be and still differ. A study's periods have names already. */
function timeAxis(periods, zone = "UTC") {
  if (!periods.some((iso) => iso.endsWith("Z"))) return { labels: periods, x: {} };
  const times = periods.map((iso) => onTheWall(iso, zone));
  if (times.every(({ clock }) => clock === "00:00:00"))
    return { labels: times.map(({ day }) => day), x: { name: zone === "UTC" ? "" : zone } };
  const [first, last] = [times[0].day, times.at(-1).day];
  const end = times.every(({ clock }) => clock.endsWith(":00")) ? 5 : 8;
  const labels = times.map(
    ({ day, clock }) => `${first === last ? "" : `${day.slice(5)} `}${clock.slice(0, end)}`,
  );
  return { labels, x: { name: `${first === last ? first : first.slice(0, 4)}, ${zone}` } };
}

/** Bars, and over them in red those that are `marked`, with the `meaning` of that in the legend. */
function bars(label, data, colours, { marked, meaning, ...more }) {
  const layer = (label, data, backgroundColor, order) => ({
    type: "bar",
    label,
    data,
    backgroundColor,
    order,
    grouped: false,
    pointStyle: "rect",
    ...more,
  });
  const none = (bar) => (bar?.x == null ? null : { ...bar, y: null });
  const red = data.map((bar, i) => (marked[i] ? bar : none(bar)));
  return [
    layer(label, data, colours.accent, 2),
    ...(marked.some(Boolean) ? [{ ...layer(meaning, red, colours.alarm, 1), overlay: true }] : []),
  ];
}

/** The periods that are `raised` stand out; or else those from the time `began`, up to the one that
 * starts at `ended` if that is given. */
export function countsChart({ periods, observed, expected, raised }, { began, ended, zone } = {}) {
  const text = periods.map((_, i) => `${number(observed[i])} against ${number(expected[i])}`);
  const within = (start) =>
    Date.parse(start) >= Date.parse(began) && !(Date.parse(start) > Date.parse(ended));
  const marked = raised ?? periods.map(within);
  return chart(`Observed against expected, by period: ${text.join("; ")}`, (colours) => ({
    ...timeAxis(periods, zone),
    y: {},
    datasets: [
      line("Expected", expected, colours.text, { pointRadius: periods.length > 20 ? 0 : 8 }),
      ...bars("Observed", observed, colours, {
        marked,
        meaning: "Observed during the cluster",
        maxBarThickness: 48,
      }),
    ],
  }));
}

/** The number of a node's edges in each of some 40 steps of time. All times are in seconds. */
export function edgesChart(sent, received, start, end, zone) {
  const steps = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400];
  const step = steps.find((each) => (end - start) / each <= 60) ?? Math.ceil((end - start) / 60);
  const { day, clock } = onTheWall(1000 * start, zone);
  const first =
    Math.floor(start) - ((((Date.parse(`${day}T${clock}Z`) / 1000) % step) + step) % step);
  const periods = Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, i) =>
    new Date(1000 * (first + i * step)).toISOString(),
  );
  function layer(label, times, backgroundColor) {
    const data = periods.map(() => 0);
    for (const time of times) data[Math.floor((time - first) / step)] += 1;
    return { type: "bar", label, data, backgroundColor, pointStyle: "rect", maxBarThickness: 48 };
  }
  const { labels, x } = timeAxis(periods, zone);
  return chart(
    `${sent.length} edges from it and ${received.length} to it, over time`,
    (colours) => ({
      labels,
      x: { ...x, stacked: true },
      y: { name: `Edges in ${duration(step)}`, stacked: true, ticks: { precision: 0 } },
      datasets: [layer("From it", sent, colours.accent), layer("To it", received, colours.warning)],
    }),
  );
}

export function traceChart({ periods, scores, thresholds }, zone) {
  return chart("The best score of each period, and the threshold", (colours) => ({
    ...timeAxis(periods, zone),
    y: { name: "Score" },
    datasets: [
      line("Best score", scores, colours.accent, { borderWidth: 1.5, pointRadius: 1 }),
      line("Threshold", thresholds, colours.alarm, { borderDash: [6, 4] }),
    ],
  }));
}

/** On a log scale where the tail, which is what matters, would otherwise vanish. */
export function histogramChart({ edges, counts }, threshold, unit) {
  const top = Math.max(1, ...counts);
  const log = top > 50;
  const data = counts.map((count, i) => ({
    x: (edges[i] + edges[i + 1]) / 2,
    y: count || null,
    range: `${number(edges[i])} to ${number(edges[i + 1])}`,
  }));
  const marked = data.map(({ x, y }) => y > 0 && threshold != null && x > threshold);
  const label = `The distribution of scores, from ${number(edges[0])} to ${number(edges.at(-1))}`;
  const ticks = { callback: (value) => (Math.log10(value) % 1 ? null : number(value)) };
  const ends = [log ? 0.5 : 0, log ? 2 * top : top + 1].map((y) => ({ x: threshold, y }));
  return chart(label, (colours) => ({
    x: {
      name: "Score",
      type: "linear",
      offset: false,
      grace: "2%",
      suggestedMin: edges[0],
      suggestedMax: edges.at(-1),
    },
    y: log
      ? { name: `${unit}, log scale`, type: "logarithmic", min: 0.5, ticks }
      : { name: unit, ticks: { precision: 0 } },
    tooltip: {
      title: ([item]) => item.raw.range ?? number(threshold),
      label: (item) => item.raw.range && `${item.raw.y}`,
    },
    datasets: [
      ...(threshold == null
        ? []
        : [
            line(`Threshold, ${number(threshold)}`, ends, colours.alarm, {
              borderDash: [6, 4],
              order: -1,
            }),
          ]),
      ...bars("", data, colours, {
        marked,
        meaning: "Above the threshold",
        barThickness: "flex",
        barPercentage: 0.92,
        categoryPercentage: 1,
      }),
    ],
  }));
}

/** `results` are a backtest's, for one detector. */
export function powerChart(results) {
  const kinds = results[0].planted.map(({ size, lasting, shape }) => ({
    size,
    span: `${lasting} long${shape === "ramp" ? ", ramp" : ""}`,
  }));
  const [sizes, spans] = ["size", "span"].map((key) => [
    ...new Set(kinds.map((kind) => kind[key])),
  ]);
  return chart("The share of planted outbreaks found, by recurrence", (colours) => ({
    labels: results.map((result) => [
      result.recurrence,
      `${number(result.incidents_per_year)} a year`,
    ]),
    x: { name: "Recurrence, and incidents", offset: true },
    y: { name: "Outbreaks found, %", max: 100 },
    datasets: kinds.map(({ size, span }, i) => {
      const colour =
        colours[["accent", "warning", "good", "alarm", "text"][sizes.indexOf(size) % 5]];
      const shares = results.map(({ planted }) => planted[i].found && 100 * planted[i].found);
      return line(`Size ${size}, ${span}`, shares, colour, {
        pointRadius: 8,
        clip: false,
        borderDash: DASHES[spans.indexOf(span) % DASHES.length],
      });
    }),
  }));
}
