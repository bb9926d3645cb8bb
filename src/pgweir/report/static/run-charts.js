// A run's charts over time, with another run dashed behind it.

import { Chart } from "pgweir/chart.js";
import { milliseconds, number, perSecond } from "pgweir/format.js";
import { html, tint } from "pgweir/ui.js";

const MOST_LINES = 6;
const KINDS = { service: "services", pooler: "poolers", server: "servers" };

/** A line for each layer or, where that would be a tangle, for each kind of layer. */
function layerLines(series, column, kinds) {
  const layers = series.layers.filter(({ kind }) => kinds.includes(kind));
  const byKind = Object.entries(Object.groupBy(layers, ({ kind }) => kind));
  return byKind.flatMap(([kind, group], tier) => {
    const broad = byKind[tier + 1]?.[0] === "server"; // The server's line often lies on it.
    if (layers.length <= MOST_LINES || group.length === 1) {
      return group.map((layer, at) => ({
        label: layer.name,
        y: layer[column],
        color: at ? tint(at + 2) : kind,
        broad,
      }));
    }
    const y = series.time_s.map((_, row) => group.reduce((sum, layer) => sum + layer[column][row], 0));
    return [{ label: `${group.length} ${KINDS[kind]}`, y, color: kind, broad }];
  });
}

const CHARTS = [
  {
    title: "Load and goodput",
    unit: "requests per second",
    format: perSecond,
    lines: (series) => [
      { label: "arriving", y: series.arrivals_per_s, color: "faint" },
      { label: "served", y: series.goodput_per_s, color: "accent", filled: true },
    ],
  },
  {
    title: "Latency",
    unit: "of requests that succeed",
    format: milliseconds,
    tick: milliseconds,
    nothing: () => "No request succeeds",
    lines: (series) => [
      { label: "p50", y: series.p50_ms, color: "accent" },
      { label: "p99", y: series.p99_ms, color: "series-4" },
    ],
  },
  {
    title: "Failures",
    unit: "per second, by cause",
    format: perSecond,
    nothing: ({ failed }) => (failed ? "They all fail after the load has ended" : "No request fails"),
    lines: (series) =>
      Object.entries(series.failures_per_s).map(([label, y], at) => ({
        label,
        y,
        color: at ? tint(at + 2) : "error",
        filled: true,
      })),
  },
  {
    title: "Connections",
    unit: "open at each layer",
    whole: true,
    lines: (series) => layerLines(series, "open", ["service", "pooler", "server"]),
  },
  {
    title: "Busy connections",
    unit: "in use at each layer",
    whole: true,
    lines: (series) => layerLines(series, "busy", ["service", "pooler", "server"]),
  },
  {
    title: "Queues",
    unit: "callers waiting at each layer",
    whole: true,
    nothing: () => "No queue forms",
    lines: (series) => layerLines(series, "waiting", ["service", "pooler"]),
  },
  {
    title: "Replicas",
    unit: "running",
    whole: true,
    lines: (series) =>
      layerLines(series, "replicas", ["service", "pooler"]).filter(({ y }) => y.some((count) => count !== y[0])),
  },
];

export function RunCharts({ result, other, otherName }) {
  const rules = result.stages.slice(1).map(({ start_s }) => ({ x: start_s, color: "line" }));
  const charts = CHARTS.map(({ lines, nothing, ...chart }) => {
    const of = ({ series }) => lines(series).map((line) => ({ ...line, x: series.time_s }));
    const own = of(result);
    const behind = (other ? of(other) : []).map((line) => {
      const twin = own.find(({ label }) => label === line.label);
      const style = {
        color: twin?.color ?? line.color,
        dashed: true,
        filled: false,
        broad: false,
        unlisted: Boolean(twin),
      };
      return { ...line, ...style, label: `${line.label} (${otherName.toLowerCase()})` };
    });
    const series = [...own, ...behind];
    if (!series.length && !nothing) return null;
    const empty = !series.some(({ y }) => y.some(Boolean)) && nothing?.(result.summary);
    return html`
      <div class="card" key=${chart.title}>
        <${Chart} format=${number} ...${chart} series=${series} rules=${rules} empty=${empty} xFrom=${0} group="run" />
      </div>
    `;
  });
  return html`<div class="charts">${charts}</div>`;
}
