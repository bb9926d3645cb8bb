// The simulation's three main figures, each over a small drawing of its course.

import { FIGURES, outcome } from "pgweir/run.js";
import { html } from "pgweir/ui.js";

const COURSES = {
  throughput_per_s: (series) => series.goodput_per_s,
  p99_ms: (series) => series.p99_ms,
  failure_share: ({ time_s, failures_per_s }) =>
    time_s.map((_, row) => Object.values(failures_per_s).reduce((sum, column) => sum + column[row], 0)),
};

/** The first course, with any other dashed behind it on the same scale. */
function Sparkline({ courses }) {
  const most = Math.max(...courses.flat()) || 1;
  const points = (course) =>
    course.flatMap((value, at) => (value == null ? [] : [at / (course.length - 1 || 1), 1 - value / most])).join(" ");
  return html`
    <svg class="sparkline" viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true">
      ${courses.map((course) => html`<polyline points=${points(course)} />`)}
    </svg>
  `;
}

export function Glance({ result, pinned, pending }) {
  const runs = [result, pinned].filter(Boolean);
  const status = result ? outcome(result).status : "note";
  const figures = FIGURES.filter(({ key }) => key in COURSES).map(
    ({ key, label, of, format }) => html`
      <div>
        <dt>${label}</dt>
        <dd class="value">${format(result && of(result.summary))}</dd>
        <dd><${Sparkline} courses=${runs.map(({ series }) => COURSES[key](series))} /></dd>
        ${pinned && html`<dd class="unit">pinned ${format(of(pinned.summary))}</dd>`}
      </div>
    `,
  );
  return html`<dl class="figures glance ${status}" aria-label="Simulated" aria-busy=${pending}>${figures}</dl>`;
}
