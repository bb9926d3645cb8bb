// The one sentence at the top: the worst that is known, from the arithmetic or from the simulation.

import { number, plural, seconds } from "pgweir/format.js";
import { outcome } from "pgweir/run.js";
import { html, Verdict, withCode } from "pgweir/ui.js";
import { current, explain } from "./api.js";
import { claimText } from "./claims.js";
import { faultsOf } from "./findings.js";
import { Glance } from "./glance.js";

const GRAVITY = { ok: 0, note: 0, warning: 1, error: 2 };

/** A message as a sentence. One that starts with a name or a setting keeps its spelling. */
function sentence(message, nodes) {
  const [word] = message.split(/[ ']/);
  const plain = /^[a-z]+$/.test(word) && !nodes.some(({ name }) => name === word);
  return `${plain ? message[0].toUpperCase() + message.slice(1) : message}.`;
}

/** The verdict on a stack in which no rule finds a fault. */
function fit({ servers, unplaced }) {
  const certain = !unplaced && servers.every(({ complete, limit_known }) => complete && limit_known);
  const status = certain ? "ok" : "note";
  if (unplaced) {
    const opened = claimText(unplaced.claim.rollout, unplaced.complete);
    return {
      status,
      headline: `In a rollout, ${opened} connections can reach a server that the files do not describe.`,
    };
  }
  if (servers.length !== 1) {
    return { status, headline: certain ? "It fits every server." : "No server is known to be over its limit." };
  }
  const [{ name, claim, usable, complete, limit_known }] = servers;
  const admits = `${number(usable)}${limit_known ? "" : " by default"}`;
  const reach = `${claimText(claim.rollout, complete)} connections can reach ${name}, which admits ${admits}`;
  return { status, headline: certain ? `It fits: at most ${reach}.` : `Not everything is known: ${reach}.` };
}

function simulated(view, simulation) {
  const result = current(simulation);
  if (result) {
    const { status, headline } = outcome(result);
    const part = result.cut_from_s ? ` for the first ${seconds(result.duration_s)}` : "";
    return { status, headline: `Simulated${part}: ${headline}` };
  }
  if (!view.loaded)
    return { status: "note", headline: "Set the requests per second and the service time to simulate it." };
  return {
    status: "note",
    headline: simulation.error ? `Not simulated: ${explain(simulation.error)}.` : "Simulating…",
  };
}

/** An exercise keeps the fix for its hint, so it does not set `showsFix`. */
export function Summary({ view, simulation, pinned, showsFix }) {
  const faults = faultsOf(view);
  const [worst] = faults;
  const arithmetic = worst ? { status: worst.severity, headline: sentence(worst.message, view.nodes) } : fit(view);
  const run = simulated(view, simulation);
  const runLeads = GRAVITY[run.status] > GRAVITY[arithmetic.status];
  const [first, second] = runLeads ? [run, arithmetic] : [arithmetic, run];
  const glance = html`<${Glance} result=${simulation.value} pinned=${pinned} pending=${simulation.pending} />`;
  const showFindings = () => document.getElementById("findings").scrollIntoView();
  const more = html`<button class="link" onClick=${showFindings}>See ${plural(faults.length, "finding")}</button>`;
  return html`
    <div id="verdict">
      <${Verdict} ...${first} aside=${view.loaded && !simulation.error && glance}>
        ${showsFix && worst?.help && !runLeads && html`<p>Fix: ${withCode(worst.help)}.</p>`}
        <p class="muted">
          ${second.headline}${" "}
          ${faults.length > 1 && more}
        </p>
      <//>
    </div>
  `;
}

/** In the verdict's place, while the settings cannot be used. */
export function Refused({ error, view, onUndo }) {
  const label = view?.controls.flatMap(({ controls }) => controls).find(({ key }) => key === error.key)?.label;
  const undo = html`<button class="link" onClick=${onUndo}>Undo</button>`;
  return html`
    <div id="verdict">
      <${Verdict} status="warning" headline=${explain({ ...error, key: label ?? error.key })}>
        ${error.key && html`<p class="muted">The page shows the last settings that could be used. ${undo}</p>`}
      <//>
    </div>
  `;
}
