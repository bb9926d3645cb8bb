// The stack from replicas to server: how full each layer is, where callers wait, and which limit binds.

import { milliseconds, number, percent, plural } from "pgweir/format.js";
import { html } from "pgweir/ui.js";

const KINDS = { service: "Application", pooler: "Pooler", server: "Server" };
const MOST_PIPS = 30;
const MOST_OVERLOAD = 5;

/** How full the tightest pool is. A need beyond its size runs on past it, hatched. */
function Meter({ node: { utilisation } }) {
  const load = Math.min(utilisation ?? 0, MOST_OVERLOAD);
  return html`
    <span class="meter" aria-hidden="true">
      <span class="slots"><span style="width: ${100 * Math.min(1, load)}%"></span></span>
      ${load > 1 && html`<span class="beyond" style="flex: ${load - 1}"></span>`}
    </span>
  `;
}

function Replicas({ replicas: { steady, scaled, rollout } }) {
  const phase = (at) => (at < steady ? "steady" : at < scaled ? "scaled" : "surge");
  const growth = [scaled > steady && `${number(scaled)} scaled`, rollout > scaled && `${number(rollout)} in a rollout`];
  return html`
    <p class="replicas">
      ${rollout <= MOST_PIPS &&
      html`<span class="pips" aria-hidden="true">${Array.from({ length: rollout }, (_, at) => html`<i class=${phase(at)}></i>`)}</span>`}
      <span>${[plural(steady, "replica"), ...growth].filter(Boolean).join(", ")}</span>
    </p>
  `;
}

function Occupancy({ node: { kind, demand, limit, reserve = 0, utilisation } }) {
  const noun = kind === "server" ? "slots" : "connections";
  const size = limit == null ? "No known limit" : number(limit - reserve);
  const extra = reserve > 0 ? ` + ${number(reserve)} reserve` : "";
  if (demand == null) return html`<p class="occupancy"><span>${limit == null ? size : html`<b>${size}</b> ${noun}${extra}`}</span></p>`;
  return html`
    <p class="occupancy ${utilisation >= 1 ? "over" : ""}">
      <span><b>${number(demand)}</b> needed${limit == null ? ", with no known limit" : ` of ${size}${extra || ` ${noun}`}`}</span>
      ${limit != null && utilisation != null && html`<span class="share" title="Of its fullest pool">${number(Math.round(100 * utilisation))}%</span>`}
    </p>
  `;
}

/** What the simulation saw or, until it has answered, what the formulas say. */
function queueOf({ kind, demand, utilisation, wait_chance, wait_p99_ms }, simulated) {
  if (simulated) {
    const [busy, waiting] = [simulated.busy, simulated.waiting].map((mean) => Math.round(mean * 10) / 10);
    const seen = `Simulated: ${number(busy)} busy`;
    if (kind !== "server") return { waiting, status: waiting >= 1 && "warning", text: `${seen}, ${number(waiting)} waiting` };
    return { status: simulated.refused && "error", text: `${seen}, ${plural(simulated.refused, "login")} refused` };
  }
  if (demand == null) return { text: "No load is stated" };
  if (kind === "server") return { text: "No queue: it admits or refuses" };
  if (utilisation >= 1) return { waiting: Infinity, status: "warning", text: "A queue stands here" };
  if (!(wait_chance >= 0.001)) return { text: "Waits are rare" };
  return { text: `${percent(wait_chance)} wait, p99 ${milliseconds(wait_p99_ms)}` };
}

function Queue({ waiting = 0, status, text }) {
  const dots = Math.min(6, Math.ceil(Math.log2(1 + Math.floor(waiting))));
  return html`
    <p class="queue ${status || ""}">
      ${text}
      ${dots > 0 && html`<span class="pips" aria-hidden="true">${Array.from({ length: dots }, () => html`<i></i>`)}</span>`}
    </p>
  `;
}

const Idle = ({ node: { always_open } }) =>
  always_open > 0 && html`<p class="replicas">${plural(always_open, "slot")} held even with no load</p>`;

function Node({ node, binds, simulated }) {
  return html`
    <article class="card node ${binds ? "binds" : ""}" aria-label="${KINDS[node.kind]} ${node.name}">
      ${binds && html`<span class="flag">Binds first: <code>${binds.setting}</code></span>`}
      <header>
        <h3>${node.name}</h3>
        <span class="unit">${node.program}</span>
      </header>
      ${node.kind === "server" ? html`<${Idle} node=${node} />` : html`<${Replicas} replicas=${node.replicas} />`}
      <${Occupancy} node=${node} />
      <${Meter} node=${node} />
      <${Queue} ...${queueOf(node, simulated)} />
    </article>
  `;
}

function Other({ node, binds, onFocus }) {
  return html`
    <li>
      <button class=${binds ? "binds" : ""} onClick=${() => onFocus(node.name)}>
        <span class="name">${node.name}${binds && html` <b>binds first</b>`}</span>
        <${Meter} node=${node} />
        <span class="unit">${[node.demand, node.limit].filter((count) => count != null).map(number).join(" of ")}</span>
      </button>
    </li>
  `;
}

/** The connections that can arrive at a pooler or a server, against what it admits. */
function Pipe({ to }) {
  const cap = to.client_limit ?? (to.kind === "server" ? to.limit : null);
  return html`
    <p class="pipe ${cap != null && to.clients > cap ? "over" : ""}">
      <span>${to.clients == null ? "unknown" : html`up to <b>${number(to.clients)}</b>`}</span>
      <span class="arrow" aria-hidden="true"></span>
      <span>${cap != null && `admits ${number(cap)}`}</span>
    </p>
  `;
}

export function Picture({ view: { nodes, binds, controls }, result, onFocus }) {
  const tiers = Object.keys(KINDS).filter((kind) => nodes.some((node) => node.kind === kind));
  const binding = (node) => binds?.node === node.name && binds;
  const drawn = tiers.map((kind, at) => {
    const tier = nodes.filter((node) => node.kind === kind);
    const chosen = controls.find((group) => group.kind === kind)?.name;
    const node = tier.find(({ name }) => name === chosen) ?? tier[0];
    const others = tier.filter((other) => other !== node);
    const simulated = result?.layers.find((layer) => layer.kind === kind && layer.name === node.name);
    return html`
      ${at > 0 && html`<${Pipe} to=${node} />`}
      <div class="tier" style="--kind: var(--${kind})">
        <${Node} node=${node} binds=${binding(node)} simulated=${simulated} />
        ${others.length > 0 &&
        html`
          <ul class="card others" aria-label="Other ${kind}s">
            ${others.map((other) => html`<${Other} key=${other.name} node=${other} binds=${binding(other)} onFocus=${onFocus} />`)}
          </ul>
        `}
      </div>
    `;
  });
  return html`<div class="picture">${drawn}</div>`;
}
