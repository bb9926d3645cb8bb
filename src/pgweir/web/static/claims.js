// The most connections that can reach a server, split by pool, against its usable slots.

import { number } from "pgweir/format.js";
import { html, Swatch, tint } from "pgweir/ui.js";

const PHASES = { steady: "Steady", scaled: "Fully scaled", rollout: "In a rollout" };
const MOST_NAMED = 6;
const UNLIMITED = 1e9;
const LONGEST_BAR = 8; // Times the usable slots. Beyond that, the limit would be lost at the left edge.

export const claimText = (claim, complete) =>
  claim >= UNLIMITED ? "unlimited" : `${complete ? "" : "at least "}${number(claim)}`;

export function Claims({ budget, pinned, pooled }) {
  const { name, usable, claim, complete, terms, limit, limit_known, gaps } = budget;
  const span = Math.min(Math.max(usable * 1.1, ...Object.values(claim)), usable * LONGEST_BAR) || 1;
  const share = (count) => `${(100 * Math.min(count, span)) / span}%`;
  const named = terms.rollout
    .slice(0, MOST_NAMED)
    .map(({ label }) => label)
    .toSorted();
  const color = (label) => (named.includes(label) ? tint(named.indexOf(label) + (pooled ? 2 : 0)) : "faint");
  const unnamed = terms.rollout.length - named.length;

  const rows = Object.entries(PHASES).map(([phase, title]) => {
    const over = claim[phase] > usable;
    const before = pinned?.claim[phase];
    return html`
      <div class="phase" data-phase=${phase}>
        <dt>${title}</dt>
        <dd class="track" style="--claim: ${share(claim[phase])}" aria-hidden="true">
          <span class="bar">
            ${terms[phase].map(
              ({ label, connections, workings }) =>
                html`<span style="flex: ${connections}; background: var(--${color(label)})" title="${label}: ${workings}"></span>`,
            )}
          </span>
        </dd>
        <dd class="total">
          <b class=${over ? "over" : ""}>${claimText(claim[phase], complete)}</b>
          <span class="unit">${limit_known && (over ? " does not fit" : complete && " fits")}</span>
          ${before != null && before !== claim[phase] && html`<span class="unit">, pinned ${claimText(before, pinned.complete)}</span>`}
        </dd>
      </div>
    `;
  });
  return html`
    <div class="card claims ${limit_known ? "error" : "warning"}" style="--limit: ${share(usable)}">
      <h3>Connections that can reach ${name} <span class="unit">${limit}</span></h3>
      <dl>
        <div class="phase scale" aria-hidden="true">
          <dt></dt>
          <dd><span class=${usable < span / 3 ? "after" : ""}><b>${number(usable)}</b> usable${!limit_known && " by default"}</span></dd>
        </div>
        ${rows}
      </dl>
      <ul class="legend">
        ${named.map((label) => html`<li><${Swatch} color=${color(label)} />${label}</li>`)}
        ${unnamed > 0 && html`<li><${Swatch} color="faint" />${number(unnamed)} more</li>`}
      </ul>
      ${gaps.slice(0, 3).map((gap) => html`<p class="unit gap">Not known for ${gap.subject}: ${gap.what}${gap.break_even && `; ${gap.break_even}`}.</p>`)}
    </div>
  `;
}
