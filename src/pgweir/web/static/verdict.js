// The one sentence at the top: the worst that is known, from the arithmetic or from the simulation.

import { number, plural, seconds } from "pgweir/format.js";
import { outcome } from "pgweir/run.js";
import { Badge, html, Verdict } from "pgweir/ui.js";
import { claimText } from "./claims.js";

const GRAVITY = { ok: 0, note: 0, warning: 1, error: 2 };

export const faultsOf = ({ findings }) => findings.filter(({ severity }) => severity !== "note");

const show = (selector) => document.querySelector(selector).scrollIntoView();

/** A message as a sentence. One that starts with a name or a setting keeps its spelling. */
function sentence(message, nodes) {
  const [word] = message.split(/[ ']/);
  const plain = /^[a-z]+$/.test(word) && !nodes.some(({ name }) => name === word);
  return `${plain ? message[0].toUpperCase() + message.slice(1) : message}.`;
}

const Cascade = ({ layers }) => html`
  <nav class="cascade" aria-label="The five layers">
    ${layers.map(
      ({ id, title, status }) =>
        html`<button onClick=${() => show(`[data-layer=${id}]`)}><${Badge} status=${status} />${title}</button>`,
    )}
  </nav>
`;

function fit({ servers }) {
  if (servers.length !== 1) return servers.length ? "No server is known to be over its limit." : "The files name no server.";
  const [{ name, claim, usable, complete }] = servers;
  const reach = `${claimText(claim.rollout, complete)} connections can reach ${name}, which admits ${number(usable)}`;
  return complete ? `It fits: at most ${reach}.` : `Not everything is known: ${reach}.`;
}

/** `result` is the simulation of this very view, if that has arrived. An exercise keeps the fix for its hint. */
export function Summary({ view, result, simulation, showsFix }) {
  const faults = faultsOf(view);
  const [worst] = faults;
  const certain = view.servers.length > 0 && view.servers.every(({ complete }) => complete);
  const arithmetic = worst
    ? { status: worst.severity, headline: sentence(worst.message, view.nodes) }
    : { status: certain ? "ok" : "note", headline: fit(view) };
  const part = result?.cut_from_s ? ` for the first ${seconds(result.duration_s)}` : "";
  const run = result && { ...outcome(result), headline: `Simulated${part}: ${outcome(result).headline}` };
  const runLeads = run && GRAVITY[run.status] > GRAVITY[arithmetic.status];
  const [first, second] = runLeads ? [run, arithmetic] : [arithmetic, run];
  return html`
    <div id="verdict" role="status">
      <${Verdict} ...${first}>
        ${showsFix && worst?.help && !runLeads && html`<p>Fix: ${worst.help}.</p>`}
        <p class="muted">
          ${second?.headline ?? (simulation.pending ? "Simulating…" : `Not simulated: ${simulation.error?.message ?? "no load is stated"}.`)}${" "}
          ${faults.length > 1 &&
          html`<button class="link" onClick=${() => show("#findings")}>See ${plural(faults.length, "finding")}</button>`}
        </p>
        <${Cascade} layers=${view.layers} />
      <//>
    </div>
  `;
}
