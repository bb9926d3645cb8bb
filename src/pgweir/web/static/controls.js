// The settings: those that matter most always at hand, and the rest behind one click.

import { useMemo, useState } from "preact/hooks";
import { Badge, html, Icon, Swatch } from "pgweir/ui.js";
import { explain } from "./api.js";
import { Control } from "./control.js";
import { statusOf } from "./layers.js";
import { isOn, TIERS } from "./state.js";

const GROUPS = { ...TIERS, goal: { title: "Goal" } };

/** The group's node or, where there are several of its kind, a menu of them. */
function Chooser({ kind, name, nodes, onFocus }) {
  const siblings = nodes.filter((node) => node.kind === kind);
  if (siblings.every((node) => node.name === name)) return html`<span class="muted">${name}</span>`;
  return html`
    <select aria-label="Which ${kind}" value=${name} onChange=${({ target }) => onFocus(target.value)}>
      ${!name && html`<option value="">none</option>`}
      ${siblings.map((node) => html`<option>${node.name}</option>`)}
    </select>
  `;
}

/** A pooler can be put in or taken out. Another tier can be added where the files have none. */
function Switch({ kind, start, moves, onSwitch }) {
  const { tier, toAdd } = GROUPS[kind];
  if (!tier || (kind !== "pooler" && start.tiers.includes(tier))) return null;
  return html`
    <input
      class="switch"
      type="checkbox"
      role="switch"
      aria-label=${toAdd}
      title=${toAdd}
      checked=${isOn(start, moves, tier)}
      onChange=${({ target }) => onSwitch(tier, target.checked)}
    />
  `;
}

function Group({ kind, controls, open, onOpen, children, ...shared }) {
  const { title, tier } = GROUPS[kind];
  const { main = [], rest = [] } = Object.groupBy(controls, ({ label }) => (label ? "main" : "rest"));
  // What the files set comes first, and a move does not reorder the list.
  const written = useMemo(
    () => rest.filter(({ basis }) => basis === "given").map(({ key }) => key),
    [open, main[0]?.key],
  );
  rest.sort((a, b) => written.includes(b.key) - written.includes(a.key));
  const draw = (control) => html`<${Control} key=${control.key} control=${control} ...${shared} />`;
  const moved = rest.filter(({ key }) => key in shared.moves).length;
  const more = html`
    <details open=${open} onToggle=${({ target }) => onOpen(target.open)}>
      <summary>${rest.length} more settings${moved > 0 && `, ${moved} moved`}</summary>
      ${open && rest.map(draw)}
    </details>
  `;
  return html`
    <div class="group" role="group" aria-label=${title} style="--kind: var(--${kind}, var(--accent))">
      <div class="group-head">
        <h3>${tier && html`<${Swatch} color=${kind} />`}${title}</h3>
        ${children}
      </div>
      ${main.map(draw)} ${rest.length > 0 && more}
    </div>
  `;
}

/** Where a refusal is shown: at its own control if that is in sight, else at the one that was moved last. */
function locate(error, inSight, lastKey) {
  return inSight.includes(error.key)
    ? { beside: error.key, text: error.message }
    : { beside: lastKey, text: explain(error) };
}

export function Controls({ start, view, moves, error, lastKey, onMove, onFocus, onSwitch }) {
  const [opened, setOpened] = useState({});
  const [raised, setRaised] = useState(false);
  const inSight = view.controls.flatMap(({ kind, controls }) =>
    controls.filter(({ label }) => label || opened[kind]).map(({ key }) => key),
  );
  const problem = error?.key && locate(error, inSight, lastKey);
  const groups = Object.keys(GROUPS).map((kind) => {
    const { name = "", controls = [] } = view.controls.find((group) => group.kind === kind) ?? {};
    const onOpen = (open) => setOpened({ ...opened, [kind]: open });
    return html`
      <${Group} key=${kind} open=${Boolean(opened[kind])} ...${{ kind, controls, onOpen, moves, problem, onMove }}>
        <${Chooser} nodes=${view.nodes} ...${{ kind, name, onFocus }} />
        <${Switch} ...${{ kind, start, moves, onSwitch }} />
      <//>
    `;
  });
  const statuses = view.layers.map((layer) => html`<${Badge} status=${statusOf(layer)} />`);
  return html`
    <aside class="controls ${raised ? "raised" : ""}" aria-label="Settings">
      <button class="handle" aria-expanded=${raised} onClick=${() => setRaised(!raised)}>
        Settings <span class="statuses" aria-hidden="true">${statuses}</span><${Icon} name="chevron" />
      </button>
      <div class="groups">${groups}</div>
    </aside>
  `;
}
