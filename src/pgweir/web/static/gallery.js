// The incidents by layer, and the exercise that each one is.

import { useEffect, useState } from "preact/hooks";
import { Badge, html } from "pgweir/ui.js";
import { Dialog } from "./dialog.js";
import { link, STARTS } from "./state.js";
import { faultsOf } from "./verdict.js";

const EXAMPLES = STARTS.filter(({ layer }) => layer);
const OWN = STARTS.filter(({ layer }) => !layer);

export function Gallery({ layers, solved, current, onForget, onClose }) {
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

/** What a solution must achieve, and whether each is so; `met` is null while the server has yet to say. */
function conditions(start, moves, view, result) {
  const faults = view && faultsOf(view).length;
  const bent = start.premises.filter((key) => key in moves).map((key) => key.split(".").at(-1));
  const all = [{ met: view ? !faults : null, text: "No errors or warnings" }];
  if (start.goal) {
    const met = result && !result.cut_from_s ? (result.goal_met ?? !result.summary.failed) : null;
    all.push({ met, text: start.goal });
  }
  if (bent.length) all.push({ met: false, text: `Put back ${bent.join(", ")}, which the incident does not let you change` });
  return all;
}

/** An example's story and its conditions. `view` and `result` are given only while they are current. */
export function Exercise({ start, moves, view, result, solved, onSolved }) {
  const all = conditions(start, moves, view, result);
  const done = all.every(({ met }) => met) && Object.keys(moves).length > 0;
  useEffect(() => {
    if (done && !solved.includes(start.name)) onSolved();
  }, [done]);
  const [hinted, setHinted] = useState(false);
  const hint = view && (faultsOf(view)[0]?.help ?? result?.bottleneck);
  const next = EXAMPLES.find(({ name }) => name !== start.name && !solved.includes(name));
  return html`
    <div class="exercise" role="group" aria-label="Exercise">
      <b class=${done ? "done" : ""} role="status">${done ? "Solved" : "To solve it"}</b>
      <ul>
        ${all.map(({ met, text }) => html`<li>${met ? html`<${Badge} status="ok" label="Met" />` : html`<span class="open" role="img" aria-label="Not met"></span>`}${text}</li>`)}
      </ul>
      ${!done && html`<button class="link" aria-expanded=${hinted} onClick=${() => setHinted(!hinted)}>Hint</button>`}
      ${!done && hinted && html`<p class="hint">${hint}</p>`}
      ${done && next && html`<a href=${link({ start: next.name })}>Next: ${next.title}</a>`}
    </div>
  `;
}
