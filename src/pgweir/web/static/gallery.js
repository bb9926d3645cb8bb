// The incidents by layer, with how many of each are solved.

import { Badge, html } from "pgweir/ui.js";
import { Dialog } from "./dialog.js";
import { EXAMPLES, link, OWN } from "./state.js";

const LEAD = "Each is an exercise: open it, and fix it with the settings. This browser remembers what you solve.";

const Shelf = ({ title, entries, children }) => html`
  <section class="shelf" aria-label=${title}>
    <header><h3>${title}</h3>${children}</header>
    <ul>${entries}</ul>
  </section>
`;

export function Gallery({ layers, solved, start: shown, onForget, onClose }) {
  const isSolved = ({ name }) => solved.includes(name);
  const entry = (start) => html`
    <li>
      <a class="card" href=${link({ start: start.name })} aria-current=${start === shown} onClick=${onClose}>
        <b>${isSolved(start) && html`<${Badge} status="ok" label="Solved" />`}${start.title}</b>
        <span class="muted">${start.description}</span>
      </a>
    </li>
  `;
  const shelves = layers.map(({ id, title }) => {
    const examples = EXAMPLES.filter(({ layer }) => layer === id);
    const done = examples.filter(isSolved).length;
    return html`
      <${Shelf} title=${title} entries=${examples.map(entry)}>
        <progress value=${done} max=${examples.length} aria-hidden="true"></progress>
        <span class="unit">${done} of ${examples.length} solved</span>
      <//>
    `;
  });
  return html`
    <${Dialog} title="Incidents" lead=${LEAD} onClose=${onClose}>
      ${OWN.length > 0 && html`<${Shelf} title="Your files" entries=${OWN.map(entry)} />`}
      ${shelves}
      ${solved.length > 0 && html`<p><button onClick=${onForget}>Forget what is solved</button></p>`}
    <//>
  `;
}
