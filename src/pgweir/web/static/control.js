// One setting: its slider, field or choices, its default, and where its value came from.

import { useState } from "preact/hooks";
import { html, Icon, withCode } from "pgweir/ui.js";

const MOST_BUTTONS = 3;

function Provenance({ control: { basis, origin = "", default: usual, text }, brief }) {
  const isDefault = basis === "default" || (basis === "assumed" && usual === text);
  return html`
    <p class="provenance ${basis}" title=${origin}>
      <span class="origin"><bdi>${(basis === "unknown" && brief ? basis : origin) || "not set"}</bdi></span>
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

/** `scope` keeps the ids apart when a setting is on the page twice. */
export function Control({ control, moves, problem, onMove, scope = "" }) {
  const { key, name, label, doc, choices, stops } = control;
  const moved = key in moves;
  const text = moves[key] || control.text;
  const error = problem?.beside === key && problem.text;
  const move = (value, how) => onMove(key, value, how);
  const id = scope + key.replaceAll(" ", "-");
  const shared = { id, "aria-describedby": `${id}-about`, "aria-invalid": Boolean(error) };
  const options = Object.entries(choices ?? {});
  const asButtons = label && choices && options.length <= MOST_BUTTONS;

  const buttons = html`
    <div class="segments" role="radiogroup" aria-label=${label} ...${shared}>
      ${options.map(
        ([value, title]) => html`
          <label>
            <input type="radio" name=${key} checked=${value === text} onChange=${() => move(value)} />${title}
          </label>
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
  return html`
    <div class="control ${label ? "main" : "rest"} ${moved ? "moved" : ""}" data-key=${key}>
      <div class="name">
        <label for=${asButtons ? undefined : id} title=${label && `${name}: ${doc.replaceAll("`", "")}`}>
          ${label ?? html`<code>${key.replace(/^[^.]*\./, "")}</code>`}
        </label>
        ${moved && reset}
      </div>
      <div class="input">
        ${stops && html`<${Slider} control=${control} text=${text} onMove=${move} />`}
        ${!choices ? html`<${Field} text=${text} onMove=${move} ...${shared} />` : asButtons ? buttons : menu}
      </div>
      <div class="about" id="${id}-about">
        ${error && html`<p class="problem" role="alert">${error}</p>`}
        ${!label && html`<p class="doc">${withCode(doc)}</p>`}
        <${Provenance} control=${control} brief=${label} />
      </div>
    </div>
  `;
}
