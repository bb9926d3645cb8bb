// The three things that one pool size moves, over one axis, with the sizes that work shaded.

import { useMemo } from "preact/hooks";
import { Chart } from "pgweir/chart.js";
import { number, perSecond, seconds } from "pgweir/format.js";
import { html, Swatch } from "pgweir/ui.js";

function effects({ points, demand_per_s, usable, current }) {
  const x = points.map(({ size }) => size);
  const line = (label, column, color) => ({ label, x, y: points.map((point) => point[column]), color });
  const level = (label, value, color) =>
    value == null ? [] : [{ label, x, y: x.map(() => value), color, dashed: true }];
  const gap = points.find(({ size }) => size >= current / 3)?.recycle_gap_s;
  return [
    {
      title: "Capacity",
      unit: "transactions per second",
      format: perSecond,
      series: [line("capacity", "capacity_per_s", "accent"), ...level("load", demand_per_s, "muted")],
      missing: "Needs a service time",
    },
    {
      title: "Claim",
      unit: "server connections in a rollout",
      whole: true,
      series: [line("claim", "claim", "service"), ...level("usable", usable, "error")],
    },
    {
      title: "Recycling",
      unit: "least time between two",
      format: seconds,
      tick: seconds,
      yMost: gap ?? undefined, // The curve is a hyperbola, whose first points would flatten the rest.
      series: [line("gap", "recycle_gap_s", "pooler")],
      missing: "Connections are never recycled",
    },
  ];
}

export function Sweep({ sweep, onPick }) {
  const { subject, setting, current, verdict } = sweep;
  const feasible = (sweep.demand_per_s != null || sweep.usable != null) && sweep.feasible;
  const range = feasible && feasible.map(number).join(" to ");
  const charts = useMemo(() => effects(sweep), [sweep]);
  const shared = {
    group: "sweep",
    height: 96,
    xFormat: number,
    xWhole: true,
    rest: current,
    rules: [{ x: current, color: "ink" }],
    shade: feasible && [feasible[0] - 0.5, feasible[1] + 0.5],
    onPick,
  };
  return html`
    <div class="card sweep" id="sweep">
      <h3>What <code>${setting}</code> moves <span class="unit">${subject}</span></h3>
      <p class="sentence">${verdict}</p>
      ${charts.map(
        ({ missing, ...chart }) =>
          html`<${Chart} ...${shared} ...${chart} empty=${chart.series[0].y.every((y) => y == null) && missing} />`,
      )}
      <ul class="legend">
        <li><span class="swatch upright"></span>now <b>${number(current)}</b></li>
        ${feasible && html`<li><${Swatch} color="ok-soft" kind="edged" />feasible <b>${range}</b></li>`}
        ${onPick && html`<li>Click a size to try it.</li>`}
      </ul>
    </div>
  `;
}
