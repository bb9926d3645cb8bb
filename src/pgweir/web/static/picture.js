// The stack from replicas to server: how full each layer is, where callers wait, and which limit binds.

import { milliseconds, number, percent, plural, whole } from "pgweir/format.js";
import { html } from "pgweir/ui.js";
import { TIERS } from "./state.js";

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

function Pips({ count, classOf }) {
  const pips = Array.from({ length: count }, (_, at) => html`<i class=${classOf?.(at)}></i>`);
  return count > 0 && html`<span class="pips" aria-hidden="true">${pips}</span>`;
}

function Replicas({ replicas: { steady, scaled, rollout } }) {
  const phase = (at) => (at < steady ? "steady" : at < scaled ? "scaled" : "surge");
  const growth = [scaled > steady && `${number(scaled)} scaled`, rollout > scaled && `${number(rollout)} in a rollout`];
  return html`
    <p class="replicas">
      ${rollout <= MOST_PIPS && html`<${Pips} count=${rollout} classOf=${phase} />`}
      <span>${[plural(steady, "replica"), ...growth].filter(Boolean).join(", ")}</span>
    </p>
  `;
}

function Occupancy({ node: { kind, demand, limit, reserve = 0, utilisation } }) {
  const noun = reserve ? `+ ${number(reserve)} reserve` : kind === "server" ? "slots" : "connections";
  const size = limit == null ? null : number(limit - reserve);
  if (demand == null) {
    return html`<p class="occupancy"><span>${size ? html`<b>${size}</b> ${noun}` : "No known limit"}</span></p>`;
  }
  // Of several pools, one can be full while the node as a whole has room.
  const uneven = utilisation > demand / (limit - reserve) + 0.01;
  const against = size ? ` of ${size} ${uneven ? "in all" : noun}` : ", with no known limit";
  const share = size && utilisation != null && `${uneven ? "fullest " : ""}${whole(100 * utilisation)}%`;
  return html`
    <p class="occupancy ${utilisation >= 1 ? "over" : ""} ${uneven ? "uneven" : ""}">
      <span><b>${number(demand)}</b> needed${against}</span>
      <span class="share">${share}</span>
    </p>
  `;
}

/** What the simulation saw or, until it has answered, what the formulas say. */
function queueOf({ kind, demand, utilisation, wait_chance, wait_p99_ms }, simulated) {
  if (simulated) {
    const [busy, waiting] = [simulated.busy, simulated.waiting].map((mean) => Math.round(mean * 10) / 10);
    const seen = `Simulated: ${number(busy)} busy`;
    if (kind !== "server")
      return { waiting, status: waiting >= 1 && "warning", text: `${seen}, ${number(waiting)} waiting` };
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
  return html`<p class="queue ${status || ""}">${text}<${Pips} count=${dots} /></p>`;
}

const Idle = ({ node: { always_open } }) =>
  always_open > 0 && html`<p class="replicas">${plural(always_open, "slot")} held even with no load</p>`;

function Node({ node, binds, simulated }) {
  const label = `${TIERS[node.kind].title} ${node.name}`;
  return html`
    <article class="card node ${binds ? "binds" : ""}" style="--kind: var(--${node.kind})" aria-label=${label}>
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

/** All the nodes of a tier that has several, to choose from. */
function Roster({ tier, chosen, binds, onFocus }) {
  const entries = tier
    .toSorted((a, b) => b.utilisation - a.utilisation)
    .map((node) => {
      const counts = [node.demand, node.limit].filter((count) => count != null);
      return html`
      <li key=${node.name}>
        <button aria-current=${node === chosen} onClick=${() => onFocus(node.name)}>
          <span class="name">${node.name}${binds?.node === node.name && html` <b>binds first</b>`}</span>
          <${Meter} node=${node} />
          <span class="unit">${counts.map(number).join(" of ")}</span>
        </button>
      </li>
    `;
    });
  return html`
    <div class="card roster" style="--kind: var(--${chosen.kind})">
      <h3>${plural(tier.length, chosen.kind)} <span class="unit">fullest first; choose one for its settings</span></h3>
      <ul>${entries}</ul>
    </div>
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

/** A tier that the files do not describe. */
function Absent({ kind, onSwitch }) {
  const { title, tier, toAdd } = TIERS[kind];
  return html`
    <div class="card node absent" style="--kind: var(--${kind})">
      <h3>${title}</h3>
      <p class="muted">Not in the files</p>
      <button onClick=${() => onSwitch(tier, true)}>${toAdd}</button>
    </div>
  `;
}

export function Picture({ view: { nodes, binds, controls }, result, onFocus, onSwitch }) {
  const byKind = Object.groupBy(nodes, ({ kind }) => kind);
  function chosen(kind) {
    const name = controls.find((group) => group.kind === kind)?.name;
    return byKind[kind]?.find((node) => node.name === name) ?? byKind[kind]?.[0];
  }
  const kinds = Object.keys(TIERS).filter((kind) => kind !== "pooler" || byKind.pooler);
  const path = kinds.map((kind, at) => {
    const node = chosen(kind);
    const pipe = at > 0 && html`<${Pipe} to=${node ?? {}} />`;
    if (!node) return html`${pipe}<${Absent} kind=${kind} onSwitch=${onSwitch} />`;
    const simulated = result?.layers.find((layer) => layer.kind === kind && layer.name === node.name);
    return html`${pipe}<${Node} node=${node} binds=${binds?.node === node.name && binds} simulated=${simulated} />`;
  });
  const rosters = Object.entries(byKind).map(
    ([kind, tier]) => tier.length > 1 && html`<${Roster} chosen=${chosen(kind)} ...${{ tier, binds, onFocus }} />`,
  );
  return html`<div class="picture">${path}</div>${rosters}`;
}
