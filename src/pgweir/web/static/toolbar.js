// The bar at the top, and the buttons that save a file.

import { useLayoutEffect } from "preact/hooks";
import { html, Icon, Logo } from "pgweir/ui.js";
import { ask, question } from "./api.js";
import { useRemembered } from "./state.js";

export const Action = ({ icon, label, ...attributes }) => html`
  <button aria-label=${label} title=${label} ...${attributes}>
    <${Icon} name=${icon} /><span class="words">${label}</span>
  </button>
`;

export function saveFile(name, text) {
  const url = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 1000);
}

export async function download(place) {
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
  return html`<${Action} class="plain wordless" icon="theme" label="Light or dark" onClick=${toggle} />`;
}

export function Toolbar({ place, usable, go, onOpen }) {
  const { start, moves, pin } = place;
  const onPin = () => go({ pin: pin ? null : { start, moves } });
  const unmoved = !Object.keys(moves).length;
  return html`
    <header class="top">
      <${Logo} />
      <${Action} icon="gallery" label="Incidents" onClick=${() => onOpen("gallery")} />
      <div class="actions">
        <${Action} icon="reset" label="Reset" disabled=${unmoved} onClick=${() => go({ moves: {} })} />
        <${Action} icon="pin" label=${pin ? "Unpin" : "Pin to compare"} disabled=${!usable && !pin} onClick=${onPin} />
        <${Action} icon="download" label="Download" disabled=${!usable} onClick=${() => download(place)} />
        <${Action} class="primary" icon="plan" label="Plan" disabled=${!usable} onClick=${() => onOpen("plan")} />
        <${Theme} />
      </div>
    </header>
  `;
}
