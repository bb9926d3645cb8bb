// The bar at the top, and the strip that compares the settings with the pinned ones.

import { useLayoutEffect } from "preact/hooks";
import { html, Icon, Logo } from "pgweir/ui.js";
import { ask, question } from "./api.js";
import { STARTS, useRemembered } from "./state.js";

export const Action = ({ icon, label, ...attributes }) =>
  html`<button aria-label=${label} title=${label} ...${attributes}><${Icon} name=${icon} /><span class="words">${label}</span></button>`;

export function saveFile(name, text) {
  const url = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 1000);
}

async function download(place) {
  const { value, error } = await ask(question("scenario", place));
  if (error) alert(error.message);
  else saveFile("scenario.toml", value);
}

function Theme() {
  const [theme, setTheme] = useRemembered("theme", "");
  useLayoutEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  function toggle() {
    // Coming back to the system's own theme goes back to following it.
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    setTheme(theme && theme !== system ? "" : { dark: "light", light: "dark" }[system]);
  }
  return html`<${Action} class="plain wordless" icon="theme" label="Switch between light and dark" onClick=${toggle} />`;
}

export function Toolbar({ place, usable, go, onOpen }) {
  const { start, moves, pin } = place;
  const unmoved = !Object.keys(moves).length;
  return html`
    <header class="top">
      <${Logo} />
      <${Action} icon="gallery" label="Incidents" onClick=${() => onOpen("gallery")} />
      <div class="actions">
        <${Action} icon="reset" label="Reset" disabled=${unmoved} onClick=${() => go({ moves: {} })} />
        <${Action} icon="pin" label=${pin ? "Unpin" : "Pin to compare"} disabled=${!usable && !pin} onClick=${() => go({ pin: pin ? null : { start, moves } })} />
        <${Action} icon="download" label="Download" disabled=${!usable} onClick=${() => download(place)} />
        <${Action} class="primary" icon="plan" label="Plan" disabled=${!usable} onClick=${() => onOpen("plan")} />
        <${Theme} />
      </div>
    </header>
  `;
}

/** Each setting's name and value in a view, by key. */
function settings({ controls, nodes }) {
  const pooler = { key: "pgbouncer", name: "pooler", text: nodes.some(({ kind }) => kind === "pooler") ? "on" : "off" };
  return new Map([pooler, ...controls.flatMap((group) => group.controls)].map((control) => [control.key, control]));
}

export function Pinned({ place, view, pinnedView, go }) {
  const { pin } = place;
  const [now, then] = [settings(view), settings(pinnedView)];
  const differences = Object.keys({ ...pin.moves, ...place.moves }).flatMap((key) => {
    const [from, to] = [then.get(key)?.text ?? pin.moves[key], now.get(key)?.text ?? place.moves[key]];
    return from === to ? [] : [html`<li><code>${now.get(key)?.name ?? key}</code> ${from || "not set"} → <b>${to || "not set"}</b></li>`];
  });
  const elsewhere = pin.start !== place.start && STARTS.find(({ name }) => name === pin.start)?.title;
  return html`
    <div class="pinned" role="group" aria-label="Pinned">
      <b><${Icon} name="pin" />Pinned</b>
      <ul>${elsewhere ? html`<li>${elsewhere}</li>` : differences.length ? differences : html`<li>Move a setting to compare.</li>`}</ul>
      ${(elsewhere || differences.length > 0) && html`<button class="link" onClick=${() => go(pin)}>Go back to it</button>`}
    </div>
  `;
}
