// The simulated run, and what the page says when it is cut short, refused or still on its way.

import { useMemo } from "preact/hooks";
import { plural, seconds } from "pgweir/format.js";
import { Run } from "pgweir/run.js";
import { Badge, html, Section } from "pgweir/ui.js";

const Notice = ({ status, children }) => html`<div class="notice ${status}"><${Badge} status=${status} />${children}</div>`;

export function Simulation({ loaded, answer: { value: result, error, pending }, pinned, onWhole }) {
  // A drag draws the page many times between two results.
  const run = useMemo(() => result && html`<${Run} result=${result} name="Now" other=${pinned} otherName="Pinned" />`, [result, pinned]);
  const shown = loaded && !error && result;
  const facts = pending ? "Simulating…" : shown && `${plural(result.summary.requests, "request")} over ${seconds(result.duration_s)}`;
  return html`
    <${Section} id="simulation" title="Simulation" lead=${shown && result.bottleneck} aside=${html`<p class="unit">${facts}</p>`} busy=${pending}>
      ${!loaded && html`<${Notice} status="note"><p>No load is stated. Set the requests per second and the service time to simulate it.</p><//>`}
      ${error && html`<${Notice} status="warning"><p>Not simulated: ${error.key && `${error.key}: `}${error.message}</p><//>`}
      ${shown &&
      result.cut_from_s &&
      html`
        <${Notice} status="note">
          <p>To keep up with the settings, only the first ${seconds(result.duration_s)} of ${seconds(result.cut_from_s)} were simulated.</p>
          <button onClick=${onWhole}>Simulate all of it</button>
        <//>
      `}
      ${shown && run}
    <//>
  `;
}
