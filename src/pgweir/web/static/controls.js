// The settings: those that matter most always at hand, and the rest behind one click.

import { useState } from "preact/hooks";
import { Badge, html, Icon, Swatch } from "pgweir/ui.js";

const TITLES = { service: "Application", pooler: "Pooler", server: "PostgreSQL", goal: "Goal" };
const POOLER = "pgbouncer";
const MOST_BUTTONS = 3;

function Provenance({ control: { basis, origin = "", default: usual, text } }) {
  const isDefault = basis === "default" || (basis === "assumed" && usual === text);
  return html`
    <p class="provenance ${basis}" title=${origin}>
      <span class="origin"><bdi>${origin || "not set"}</bdi></span>
      ${usual && !isDefault && html`<span>· default ${usual}</span>`}
    </p>
  `;
}

/** A text box that keeps what is being typed while answers arrive, and hands it over on Enter or on leaving. */
function Field({ text, onMove, ...attributes }) {
  const [draft, setDraft] = useState(null);
  return html`
    <input
      type="text"
      autocomplete="off"
      spellcheck=${false}
      placeholder="–"
      value=${draft ?? text}
      onInput=${({ target }) => setDraft(target.value)}
      onChange=${({ target }) => (setDraft(null), onMove(target.value.trim()))}
      onBlur=${() => setDraft(null)}
      ...${attributes}
    />
  `;
}

function Slider({ control: { stops, stop = 0, label }, text, onMove }) {
  const at = stops.includes(text) ? stops.indexOf(text) : stop;
  return html`
    <input
      type="range"
      max=${stops.length - 1}
      value=${at}
      style="--filled: ${at / (stops.length - 1)}"
      aria-label="${label}, slider"
      aria-valuetext=${text || "not set"}
      onInput=${({ target }) => onMove(stops[target.value], { dragging: true })}
      onChange=${({ target }) => onMove(stops[target.value])}
    />
  `;
}

function Control({ control, moves, problem, onMove }) {
  const { key, name, label, doc, choices, stops } = control;
  const moved = key in moves;
  const text = moves[key] || control.text;
  const error = problem?.beside === key && problem.text;
  const move = (value, how) => onMove(key, value, how);
  const shared = { id: key, "aria-describedby": `${key}-about`, "aria-invalid": Boolean(error) };
  const options = Object.entries(choices ?? {});
  const asButtons = label && choices && options.length <= MOST_BUTTONS;

  const buttons = html`
    <div class="segments" role="radiogroup" aria-label=${label} ...${shared}>
      ${options.map(
        ([value, title]) => html`
          <label><input type="radio" name=${key} checked=${value === text} onChange=${() => move(value)} />${title}</label>
        `,
      )}
    </div>
  `;
  const menu = html`
    <select value=${text} onChange=${({ target }) => move(target.value)} ...${shared}>
      ${!control.default && html`<option value="">–</option>`}
      ${options.map(([value, title]) => html`<option value=${value}>${title}</option>`)}
    </select>
  `;
  const reset = html`
    <button class="plain" aria-label="Reset ${label ?? name}" title="Reset" onClick=${() => move(null)}>
      <${Icon} name="reset" />
    </button>
  `;
  const words = doc.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));
  return html`
    <div class="control ${label ? "main" : "rest"} ${moved ? "moved" : ""}" data-key=${key}>
      <div class="name">
        <label for=${asButtons ? undefined : key} title=${label && `${name}: ${doc.replaceAll("`", "")}`}>
          ${label ?? html`<code>${key.replace(/^[^.]*\./, "")}</code>`}
        </label>
        ${moved && reset}
      </div>
      <div class="input">
        ${stops && html`<${Slider} control=${control} text=${text} onMove=${move} />`}
        ${!choices ? html`<${Field} text=${text} onMove=${move} ...${shared} />` : asButtons ? buttons : menu}
      </div>
      <div class="about" id="${key}-about">
        ${error && html`<p class="problem" role="alert">${error}</p>`}
        ${!label && html`<p class="doc">${words}</p>`}
        <${Provenance} control=${control} />
      </div>
    </div>
  `;
}

function Group({ group: { kind, name, controls }, nodes, open, onOpen, onFocus, children, ...shared }) {
  const { main = [], rest = [] } = Object.groupBy(controls, ({ label }) => (label ? "main" : "rest"));
  const siblings = nodes.filter((node) => node.kind === kind);
  const draw = (control) => html`<${Control} key=${control.key} control=${control} ...${shared} />`;
  const moved = rest.filter(({ key }) => key in shared.moves).length;
  return html`
    <div class="group" role="group" aria-label=${TITLES[kind]} style="--kind: var(--${kind}, var(--accent))">
      <div class="group-head">
        <h3>${kind !== "goal" && html`<${Swatch} color=${kind} />`}${TITLES[kind]}</h3>
        ${siblings.length > 1
          ? html`
              <select aria-label="Which ${kind}" value=${name} onChange=${({ target }) => onFocus(target.value)}>
                ${!name && html`<option value="">none</option>`}
                ${siblings.map((node) => html`<option>${node.name}</option>`)}
              </select>
            `
          : html`<span class="muted">${name}</span>`}
        ${children}
      </div>
      ${(kind === "goal" ? rest : main).map(draw)}
      ${kind !== "goal" &&
      rest.length > 0 &&
      html`
        <details open=${open} onToggle=${({ target }) => onOpen(target.open)}>
          <summary>${rest.length} more settings${moved > 0 && `, ${moved} moved`}</summary>
          ${open && rest.map(draw)}
        </details>
      `}
    </div>
  `;
}

/** Where a refusal is shown: at its own control if that is in sight, else at the one that was moved last. */
function locate(error, inSight, lastKey) {
  if (inSight.includes(error.key)) return { beside: error.key, text: error.message };
  return { beside: lastKey, text: `${error.key}: ${error.message}` };
}

export function Controls({ view, moves, error, lastKey, onMove, onFocus, onPooler }) {
  const [opened, setOpened] = useState({});
  const [raised, setRaised] = useState(false);
  const inSight = view.controls.flatMap(({ kind, controls }) =>
    controls.filter(({ label }) => label || opened[kind] || kind === "goal").map(({ key }) => key),
  );
  const problem = error?.key && locate(error, inSight, lastKey);
  const pooled = view.nodes.some(({ kind }) => kind === "pooler");
  const poolerSwitch = html`
    <input
      id=${POOLER}
      class="switch"
      type="checkbox"
      role="switch"
      aria-label="Use a pooler"
      checked=${POOLER in moves ? moves[POOLER] === "true" : pooled}
      onChange=${({ target }) => onPooler(target.checked)}
    />
  `;
  const groups = Object.keys(TITLES).map((kind) => {
    const group = view.controls.find((each) => each.kind === kind) ?? (kind === "pooler" && { kind, name: "", controls: [] });
    return (
      group &&
      html`
        <${Group}
          key=${kind}
          group=${group}
          nodes=${view.nodes}
          open=${Boolean(opened[kind])}
          onOpen=${(open) => setOpened({ ...opened, [kind]: open })}
          ...${{ moves, problem, onMove, onFocus }}
        >
          ${kind === "pooler" && poolerSwitch}
        <//>
      `
    );
  });
  return html`
    <aside class="controls ${raised ? "raised" : ""}" aria-label="Settings">
      <button class="handle" aria-expanded=${raised} onClick=${() => setRaised(!raised)}>
        Settings
        <span class="statuses" aria-hidden="true">${view.layers.map(({ status }) => html`<${Badge} status=${status} />`)}</span>
        <${Icon} name="chevron" />
      </button>
      <div class="groups">${groups}</div>
    </aside>
  `;
}
