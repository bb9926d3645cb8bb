// The incidents by layer, with how many of each are solved.

import { Badge, html } from "pgweir/ui.js";
import { Dialog } from "./dialog.js";
import { EXAMPLES, link, OWN } from "./state.js";

export function Gallery({ layers, solved, start: current, onForget, onClose }) {
  const isSolved = ({ name }) => solved.includes(name);
  const entry = (start) => html`
    <li>
      <a class="card" href=${link({ start: start.name })} aria-current=${start === current ? "page" : undefined} onClick=${onClose}>
        <b>${isSolved(start) && html`<${Badge} status="ok" label="Solved" />`}${start.title}</b>
        <span class="muted">${start.description}</span>
      </a>
    </li>
  `;
  const shelves = layers.map(({ id, title }) => {
    const examples = EXAMPLES.filter(({ layer }) => layer === id);
    const done = examples.filter(isSolved).length;
    return html`
      <section class="shelf" aria-label=${title}>
        <header>
          <h3>${title}</h3>
          <progress value=${done} max=${examples.length} aria-hidden="true"></progress>
          <span class="unit">${done} of ${examples.length} solved</span>
        </header>
        <ul>${examples.map(entry)}</ul>
      </section>
    `;
  });
  return html`
    <${Dialog} title="Incidents" lead="Each is an exercise: open it, and fix it with the settings. This browser remembers which you have solved." onClose=${onClose}>
      ${OWN.length > 0 && html`<section class="shelf" aria-label="Your files"><header><h3>Your files</h3></header><ul>${OWN.map(entry)}</ul></section>`}
      ${shelves} ${solved.length > 0 && html`<p><button onClick=${onForget}>Forget what is solved</button></p>`}
    <//>
  `;
}
