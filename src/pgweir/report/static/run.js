// A simulated or measured run: its verdict, figures and tables, beside another run if there is one.

import { milliseconds, number, percent, perSecond, seconds } from "pgweir/format.js";
import { RunCharts } from "pgweir/run-charts.js";
import { html, Swatch, Table } from "pgweir/ui.js";

const failureShare = ({ failed, requests }) => (requests ? failed / requests : 0);

/** `of` reads each from a summary. */
export const FIGURES = [
  { key: "throughput_per_s", label: "Served", format: perSecond },
  { key: "p50_ms", label: "Median latency", format: milliseconds },
  { key: "p99_ms", label: "p99 latency", format: milliseconds },
  { key: "failure_share", label: "Failed", format: percent, of: failureShare },
  { key: "peak_server_connections", label: "Peak server connections", format: number, perService: false },
].map((figure) => ({ of: (summary) => summary[figure.key], perService: true, ...figure }));

const TIME_PARTS = [
  { key: "application_queue_ms", label: "waiting in the application's pool", color: "service" },
  { key: "pooler_queue_ms", label: "waiting at the pooler", color: "pooler" },
  { key: "connecting_ms", label: "connecting", color: "series-4" },
  { key: "server_ms", label: "on the server", color: "server" },
  { key: "other_ms", label: "the rest of the request", color: "faint" },
];

/** The outcome of a run as a status and a sentence. */
export function outcome({ summary, services, goal_met, goal_misses }) {
  if (!summary.requests) return { status: "note", headline: "0 requests arrive." };
  const failed = `${percent(failureShare(summary))} of requests fail`;
  const facts = summary.p99_ms == null ? failed : `${failed} and p99 is ${milliseconds(summary.p99_ms)}`;
  if (goal_met === null) return { status: summary.failed ? "warning" : "ok", headline: `${facts}.` };
  if (goal_met) return { status: "ok", headline: `${facts}, which meets the goal.` };
  // The goal holds for each service, so the figures of all together may not show what is wrong.
  const alone = Object.keys(services).length === 1;
  return { status: "error", headline: alone ? `${facts}, which misses the goal.` : `${goal_misses[0]}.` };
}

function Figures({ result, other, otherName }) {
  const tiles = FIGURES.map(({ key, label, of, format }) => {
    const value = of(result.summary);
    const interval = result.intervals[key];
    return html`
      <div data-figure=${key}>
        <dt>${label}</dt>
        <dd class="value ${key === "failure_share" && value ? "bad" : ""}">${format(value)}</dd>
        ${interval && html`<dd class="muted">95%: ${format(interval.low)} to ${format(interval.high)}</dd>`}
        ${other && html`<dd class="muted other">${otherName}: ${format(of(other.summary))}</dd>`}
      </div>
    `;
  });
  return html`<dl class="card figures">${tiles}</dl>`;
}

function TimeSpent({ summary: { time, mean_ms } }) {
  const parts = TIME_PARTS.filter(({ key }) => time[key] >= mean_ms / 1000);
  const bar = ({ key, color }) => html`<span style="flex: ${time[key] / mean_ms}; background: var(--${color})"></span>`;
  const entry = ({ key, label, color }) =>
    html`<li><${Swatch} color=${color} />${label} <b>${milliseconds(time[key])}</b></li>`;
  return html`
    <div class="card">
      <h3>Where the time goes <span class="unit">mean of a request that succeeds: ${milliseconds(mean_ms)}</span></h3>
      <div class="stacked" aria-hidden="true">${parts.map(bar)}</div>
      <ul class="legend">${parts.map(entry)}</ul>
    </div>
  `;
}

function Failures({ result: { summary, errors } }) {
  const causes = Object.entries(summary.failures).toSorted(([, a], [, b]) => b - a);
  const rows = causes.map(([cause, count]) => [cause, number(count), html`<code>${errors[cause]}</code>`]);
  return html`
    <div class="card">
      <h3>What callers see</h3>
      <${Table} label="Failures" head=${["Cause", "Requests", "Error"]} prose=${[2]} rows=${rows} />
    </div>
  `;
}

function Summaries({ title, first, named, figures = FIGURES }) {
  const rows = named.map(([name, summary]) => [name, ...figures.map(({ of, format }) => format(of(summary)))]);
  return html`
    <div class="card">
      <h3>${title}</h3>
      <${Table} label=${title} head=${[first, ...figures.map(({ label }) => label)]} rows=${rows} />
    </div>
  `;
}

function Details({ result: { layers, events, assumptions } }) {
  const head = ["Layer", "Limit", "Open", "Peak open", "Busy", "Waiting", "Peak waiting", "Opened", "Refused"];
  const columns = ["open", "peak_open", "busy", "waiting", "peak_waiting", "opened", "refused"];
  const rows = layers.map((layer) => [
    html`<${Swatch} color=${layer.kind} />${layer.name}`,
    layer.limit ?? "none",
    ...columns.map((column) => number(Math.round(layer[column] * 100) / 100)),
  ]);
  const happened = Object.entries(events).filter(([, count]) => count);
  const unseen = happened.map(([name, count]) => `${name.replaceAll("_", " ")} ${number(count)}`);
  return html`
    <details class="card">
      <summary>Each layer's connections, and what the run assumes</summary>
      <${Table} label="Layers" head=${head} rows=${rows} />
      ${unseen.length > 0 && html`<p>Unseen by callers: ${unseen.join(", ")}.</p>`}
      <ul class="muted">
        ${assumptions.map((assumption) => html`<li>${assumption}</li>`)}
      </ul>
    </details>
  `;
}

export function Run({ result, name, other, otherName }) {
  const { summary, stages } = result;
  const worstFirst = ([, a], [, b]) => failureShare(b) - failureShare(a) || b.p99_ms - a.p99_ms;
  const services = Object.entries(result.services).toSorted(worstFirst);
  const byService = { named: services, figures: FIGURES.filter(({ perService }) => perService) };
  const periods = stages.map((stage) => [`${number(stage.start_s)} to ${seconds(stage.end_s)}`, stage.summary]);
  return html`
    <div class="run">
      <${Figures} result=${result} other=${other} otherName=${otherName} />
      ${
        other &&
        html`
        <ul class="legend">
          <li><${Swatch} color="ink" kind="line" />${name}</li>
          <li><${Swatch} color="ink" kind="dashed" />${otherName}</li>
        </ul>
      `
      }
      <${RunCharts} result=${result} other=${other} otherName=${otherName} />
      ${summary.time && summary.mean_ms > 0 && html`<${TimeSpent} summary=${summary} />`}
      ${summary.failed > 0 && html`<${Failures} result=${result} />`}
      ${periods.length > 1 && html`<${Summaries} title="Stage by stage" first="Stage" named=${periods} />`}
      ${services.length > 1 && html`<${Summaries} title="Services, worst first" first="Service" ...${byService} />`}
      <${Details} result=${result} />
    </div>
  `;
}
