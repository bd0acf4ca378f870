// Charts, by Chart.js.

import { h, number } from "./dom.js";
import { drawing } from "./drawing.js";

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
          tooltip: { callbacks: tooltip },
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

/** Times as short as they can be and still differ. */
function timeAxis(periods) {
  const daily =
    periods.length < 2 || Date.parse(periods[1]) - Date.parse(periods[0]) >= 23 * 3600e3;
  const [first, last] = [periods[0], periods.at(-1)].map((iso) => iso?.slice(0, 10));
  const end = periods.every((iso) => iso.slice(17, 19) === "00") ? 16 : 19;
  if (daily && periods.every((iso) => iso.endsWith("T00:00:00Z"))) {
    return { labels: periods.map((iso) => iso.slice(0, 10)), x: {} };
  }
  if (!periods.some((iso) => iso.endsWith("Z"))) return { labels: periods, x: {} }; // a study's
  const labels = periods.map((iso) => iso.slice(first === last ? 11 : 5, end).replace("T", " "));
  return { labels, x: { name: `${first === last ? first : first.slice(0, 4)}, UTC` } };
}

/** The periods from the time `began` stand out, up to the one that starts at `ended`, if given. */
export function countsChart({ periods, observed, expected }, began, ended) {
  const text = periods.map((_, i) => `${number(observed[i])} against ${number(expected[i])}`);
  return chart(`Observed against expected, by period: ${text.join("; ")}`, (colours) => ({
    ...timeAxis(periods),
    y: {},
    datasets: [
      line("Expected", expected, colours.text, { pointRadius: 8 }),
      {
        type: "bar",
        label: "Observed",
        data: observed,
        maxBarThickness: 48,
        pointStyle: "rect",
        backgroundColor: periods.map((start) =>
          Date.parse(start) >= Date.parse(began) && !(Date.parse(start) > Date.parse(ended))
            ? colours.alarm
            : colours.accent,
        ),
      },
    ],
  }));
}

export function traceChart({ periods, scores, thresholds }) {
  return chart("The best score of each period, and the threshold", (colours) => ({
    ...timeAxis(periods),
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
  const above = (i) => threshold != null && edges[i] >= threshold;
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
      {
        type: "bar",
        label: "",
        data: counts.map((count, i) => ({
          x: (edges[i] + edges[i + 1]) / 2,
          y: count || null,
          range: `${number(edges[i])} to ${number(edges[i + 1])}`,
        })),
        backgroundColor: counts.map((_, i) => (above(i) ? colours.alarm : colours.accent)),
        barPercentage: 0.92,
        categoryPercentage: 1,
      },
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
      const solid = span === spans[0];
      return line(`Size ${size}, ${span}`, shares, colour, {
        pointRadius: 8,
        clip: false,
        borderDash: solid ? [] : [2 + 2 * spans.indexOf(span), 4],
      });
    }),
  }));
}
