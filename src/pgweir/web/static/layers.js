// The five layers, each with its verdict, its arithmetic, and what the last move changed.

import { milliseconds, number, seconds } from "pgweir/format.js";
import { Badge, html, Section } from "pgweir/ui.js";
import { faultsOf, Workings } from "./findings.js";

const MOST_FAULTS = 2;
const UNITS = { ms: milliseconds, s: seconds };
/** The figure that best stands for each layer. */
const LEADING = ["server_time", "utilisation", "session_servers", "tracked", "rollout"];

const amount = (figure) => figure && (UNITS[figure.unit]?.(figure.value) ?? number(figure.value) + figure.unit);

/** A layer's figures as text. One that the last move changed has `was`. */
function readings(layer, before = layer) {
  const [old, now] = [before, layer].map(({ figures }) => new Map(figures.map((figure) => [figure.key, figure])));
  return [...new Map([...now, ...old, ...now]).values()].map(({ key, label }) => {
    const [was, text] = [old, now].map((figures) => amount(figures.get(key)) ?? "none");
    return { key, label, text, was: was !== text && was };
  });
}

const Reading = ({ was, text }) => html`<span class="reading">${was && `${was} → `}<b>${text}</b></span>`;

/** A tick would vouch for a layer that too little is known about. */
export const statusOf = ({ status, judged }) => (status === "ok" && !judged ? "note" : status);

/** The layers side by side, each with one figure, so that all five can be watched during a drag. */
export function Cascade({ view, before }) {
  const tiles = view.layers.map((layer, at) => {
    const all = readings(layer, before?.layers[at]);
    const changed = all.filter(({ was }) => was);
    const candidates = changed.length ? changed : all;
    const lead = candidates.find(({ key }) => LEADING.includes(key)) ?? candidates[0];
    const show = () => document.querySelector(`[data-layer=${layer.id}]`).scrollIntoView();
    return html`
      <button class="${statusOf(layer)} ${changed.length ? "changed" : ""}" title=${layer.verdict} onClick=${show}>
        <span class="title"><${Badge} status=${statusOf(layer)} />${layer.title}</span>
        ${lead && html`<${Reading} ...${lead} />`}
        <span class="unit ${lead ? "" : "words"}">${lead?.label ?? layer.verdict}</span>
      </button>
    `;
  });
  return html`<nav class="cascade" aria-label="The five layers">${tiles}</nav>`;
}

function Figures({ layer, before }) {
  const all = readings(layer, before);
  const unchanged = before && !all.some(({ was }) => was);
  const remark =
    before?.verdict === layer.verdict ? "No change from the last move." : `Before the last move: ${before?.verdict}`;
  return html`
    <ul class="readings">
      ${all.map((each) => html`<li class=${each.was ? "changed" : ""}>${each.label} <${Reading} ...${each} /></li>`)}
      ${unchanged && html`<li><i>${remark}</i></li>`}
    </ul>
  `;
}

function Layer({ layer, before, faults }) {
  const said = (message) => message.toLowerCase().startsWith(layer.verdict.slice(0, -1).toLowerCase());
  const own = faults.filter(({ rule, message }) => layer.rules.includes(rule) && !said(message)).slice(0, MOST_FAULTS);
  return html`
    <li class="layer" data-layer=${layer.id}>
      <h3><${Badge} status=${statusOf(layer)} />${layer.title}</h3>
      <div class="account">
        <p class="sentence">${layer.verdict}</p>
        ${own.map(({ severity, message }) => html`<p class="fault ${severity}">${message}</p>`)}
        <${Workings} workings=${layer.workings} />
      </div>
      <${Figures} layer=${layer} before=${before} />
    </li>
  `;
}

export function Layers({ view, before }) {
  const faults = faultsOf(view);
  const rows = view.layers.map((layer, at) => html`<${Layer} before=${before?.layers[at]} ...${{ layer, faults }} />`);
  return html`<${Section} id="layers" title="Five layers"><ol class="card rows">${rows}</ol><//>`;
}
