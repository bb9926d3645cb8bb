// An incident as an exercise: what a solution must achieve, and whether the settings do.

import { useEffect, useState } from "preact/hooks";
import { Badge, html, withCode } from "pgweir/ui.js";
import { faultsOf } from "./findings.js";
import { EXAMPLES, link } from "./state.js";

/** What a solution must achieve, and whether each is so; `met` is null while the server has yet to say. */
function conditions(start, moves, view, result) {
  const faults = view && faultsOf(view).length;
  const bent = start.premises.filter((key) => key in moves).map((key) => key.split(".").at(-1));
  const all = [{ met: view ? !faults : null, text: "No errors or warnings" }];
  if (start.goal) {
    const met = result && !result.cut_from_s ? (result.goal_met ?? !result.summary.failed) : null;
    all.push({ met, text: start.goal });
  }
  if (bent.length)
    all.push({ met: false, text: `Put back ${bent.join(", ")}, which the incident does not let you change` });
  return all;
}

const Tick = ({ met }) =>
  met ? html`<${Badge} status="ok" label="Met" />` : html`<span class="open" role="img" aria-label="Not met"></span>`;

/** `view` and `result` are given only while they are current. A solution that was `planned` is not remembered. */
export function Exercise({ start, moves, view, result, planned, solved, onSolved }) {
  const all = conditions(start, moves, view, result);
  const done = all.every(({ met }) => met) && Object.keys(moves).length > 0;
  useEffect(() => {
    if (done && !planned && !solved.includes(start.name)) onSolved();
  }, [done]);
  const [hinted, setHinted] = useState(false);
  const hint = view && (faultsOf(view)[0]?.help ?? result?.bottleneck);
  const success = planned ? "Solved by the plan" : "Solved";
  const at = EXAMPLES.indexOf(start);
  const next = [...EXAMPLES.slice(at + 1), ...EXAMPLES.slice(0, at)].find(({ name }) => !solved.includes(name));
  return html`
    <div class="exercise" role="group" aria-label="Exercise">
      <b class=${done ? "done" : ""} role="status">${done ? success : "To solve it"}</b>
      <ul>
        ${all.map(({ met, text }) => html`<li><${Tick} met=${met} />${text}</li>`)}
      </ul>
      ${!done && html`<button class="link" aria-expanded=${hinted} onClick=${() => setHinted(!hinted)}>Hint</button>`}
      ${!done && hinted && html`<p class="hint">${hint && withCode(hint)}</p>`}
      ${done && next && html`<a href=${link({ start: next.name })}>Next: ${next.title}</a>`}
    </div>
  `;
}
