// The simulated run, and what the page says when it is cut short, refused or still on its way.

import { useMemo } from "preact/hooks";
import { plural, seconds } from "pgweir/format.js";
import { Run } from "pgweir/run.js";
import { html, Notice, Section } from "pgweir/ui.js";
import { explain } from "./api.js";

const CutShort = ({ result: { duration_s, cut_from_s }, onWhole }) => html`
  <${Notice} status="note">
    <p>To keep up with the settings, only the first ${seconds(duration_s)} of ${seconds(cut_from_s)} were simulated.</p>
    <button onClick=${onWhole}>Simulate all of it</button>
  <//>
`;

export function Simulation({ answer: { value, error, pending }, pinned, onWhole }) {
  const result = error ? undefined : value;
  // A drag draws the page many times between two results.
  const run = useMemo(
    () => result && html`<${Run} result=${result} name="Now" other=${pinned} otherName="Pinned" />`,
    [result, pinned],
  );
  const facts = result && `${plural(result.summary.requests, "request")} over ${seconds(result.duration_s)}`;
  const aside = html`<p class="unit">${pending ? "Simulating…" : facts}</p>`;
  return html`
    <${Section} id="simulation" title="Simulation" lead=${result?.bottleneck} aside=${aside} busy=${pending}>
      ${error && html`<${Notice} status="warning"><p>Not simulated: ${explain(error)}</p><//>`}
      ${result?.cut_from_s && html`<${CutShort} result=${result} onWhole=${onWhole} />`} ${run}
    <//>
  `;
}
