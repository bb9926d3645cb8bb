// The most connections that can reach a server, split by pool, against its usable slots.

import { number } from "pgweir/format.js";
import { html, Swatch, tint } from "pgweir/ui.js";

const PHASES = { steady: "Steady", scaled: "Fully scaled", rollout: "In a rollout" };
const MOST_NAMED = 6;
const MOST_GAPS = 3;
const UNLIMITED = 1e9;
const LONGEST_BAR = 8; // Times the usable slots. Beyond that, the limit would be lost at the left edge.

export const claimText = (claim, complete) =>
  claim >= UNLIMITED ? "unlimited" : `${complete ? "" : "at least "}${number(claim)}`;

function Total({ phase, budget: { claim, usable, complete, limit_known }, pinned }) {
  const over = claim[phase] > usable;
  const verdict = limit_known && (over ? "does not fit" : complete && "fits");
  const moved = pinned && pinned.claim[phase] !== claim[phase];
  const remarks = [verdict, moved && `pinned ${claimText(pinned.claim[phase], pinned.complete)}`].filter(Boolean);
  return html`
    <dd class="total">
      <b class=${over ? "over" : ""}>${claimText(claim[phase], complete)}</b>${" "}
      <span class="unit">${remarks.join(", ")}</span>
    </dd>
  `;
}

const Gap = ({ subject, what, break_even }) =>
  html`<p class="unit gap">Not known for ${subject}: ${what}${break_even && `; ${break_even}`}.</p>`;

export function Claims({ budget, pinned, pooled }) {
  const { name, usable, claim, terms, limit, limit_known, gaps } = budget;
  const span = Math.min(Math.max(usable * 1.1, ...Object.values(claim)), usable * LONGEST_BAR) || 1;
  const share = (count) => `${(100 * Math.min(count, span)) / span}%`;
  const labels = terms.rollout.map(({ label }) => label);
  const named = labels.slice(0, MOST_NAMED).sort();
  const color = (label) => (named.includes(label) ? tint(named.indexOf(label) + (pooled ? 2 : 0)) : "faint");
  const part = ({ label, connections, workings }) =>
    html`<span style="flex: ${connections}; background: var(--${color(label)})" title="${label}: ${workings}"></span>`;

  const rows = Object.entries(PHASES).map(
    ([phase, title]) => html`
      <div class="phase" data-phase=${phase} style="--claim: ${share(claim[phase])}">
        <dt>${title}</dt>
        <dd class="track ${claim[phase] > usable ? "over" : ""}" aria-hidden="true">
          <span class="bar">${terms[phase].map(part)}</span>
        </dd>
        <${Total} ...${{ phase, budget, pinned }} />
      </div>
    `,
  );
  const slots = html`<b>${number(usable)}</b> usable${!limit_known && " by default"}`;
  return html`
    <div class="card claims ${limit_known ? "error" : "warning"}" style="--limit: ${share(usable)}">
      <h3>Connections that can reach ${name} <span class="unit">${limit}</span></h3>
      <dl>
        <div class="phase scale" aria-hidden="true">
          <dt></dt>
          <dd><span class=${usable < span / 3 ? "after" : ""}>${slots}</span></dd>
        </div>
        ${rows}
      </dl>
      <ul class="legend">
        ${named.map((label) => html`<li><${Swatch} color=${color(label)} />${label}</li>`)}
        ${labels.length > MOST_NAMED && html`<li><${Swatch} color="faint" />${labels.length - MOST_NAMED} more</li>`}
      </ul>
      ${gaps.slice(0, MOST_GAPS).map(Gap)}
    </div>
  `;
}
