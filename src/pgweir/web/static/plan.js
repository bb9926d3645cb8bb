// The planner's dialog: the goal, the smallest settings that meet it and why, and the lines to change.

import { useState } from "preact/hooks";
import { number, percent, perSecond } from "pgweir/format.js";
import { FIGURES } from "pgweir/run.js";
import { html, Notice, Table, Verdict } from "pgweir/ui.js";
import { current, explain, question, useAnswer } from "./api.js";
import { claimText } from "./claims.js";
import { Code } from "./code.js";
import { Control } from "./control.js";
import { Dialog } from "./dialog.js";
import { Findings } from "./findings.js";
import { Action, download } from "./toolbar.js";

const HEADROOMS = [0, 0.1, 0.2, 0.5, 1];

function Goal({ controls, moves, error, onMove, headroom, onHeadroom }) {
  const problem = error && { beside: error.key, text: error.message };
  const field = (control) =>
    html`<${Control} control=${{ ...control, stops: undefined }} scope="plan-" ...${{ moves, problem, onMove }} />`;
  return html`
    <div class="card goal" role="group" aria-label="Goal">
      ${controls.map(field)}
      <div class="control main">
        <label class="name" for="headroom">Headroom</label>
        <div class="input">
          <select id="headroom" value=${headroom} onChange=${({ target }) => onHeadroom(target.value)}>
            ${HEADROOMS.map((share) => html`<option value=${share}>${share ? `${percent(share)} more load` : "none"}</option>`)}
          </select>
        </div>
      </div>
    </div>
  `;
}

/** A row for each outcome. */
function Outcomes({ outcomes }) {
  const figures = FIGURES.filter(({ perService }) => perService);
  const { servers } = Object.values(outcomes).at(-1);
  const marked = (text, good) => html`<b class=${good ? "good" : "bad"}>${text}</b>`;
  const slots = ({ claim, complete, usable }) =>
    marked(`${claimText(claim.rollout, complete)} of ${number(usable)}`, claim.rollout <= usable);
  const head = ["", ...figures.map(({ label }) => label), ...servers.map(({ name }) => `${name} in a rollout`), "Goal"];
  const rows = Object.entries(outcomes).map(([name, outcome]) => [
    name,
    ...figures.map(({ of, format }) => format(of(outcome.summary))),
    ...outcome.servers.map(slots),
    marked(outcome.goal_met ? "met" : "missed", outcome.goal_met),
  ]);
  return html`<div class="card outcomes"><${Table} label="Outcomes" head=${head} rows=${rows} /></div>`;
}

function Changes({ changes }) {
  const rows = changes.map(({ subject, setting, before, after, reason }) => [
    html`<span class="muted">${subject}</span> <code>${setting}</code>`,
    html`<span class="muted">${before === after ? "stays" : before != null && `${before} →`}</span> <b>${String(after)}</b>`,
    reason,
  ]);
  return html`<div class="card"><${Table} label="Settings" head=${["Setting", "Value", "Why"]} prose=${[2]} rows=${rows} /></div>`;
}

function Breaks({ breaks_at: breaks }) {
  if (!breaks) return html`<${Notice} status="ok"><p>No load that was tried breaks it.</p><//>`;
  const load = `${number(breaks.factor)} times this load (${perSecond(breaks.requests_per_s)})`;
  return html`<${Notice} status="note"><p><b>It breaks at ${load}.</b> ${breaks.bottleneck}</p><//>`;
}

function Feasible({ plan, place, onApply }) {
  const { goal, pooler, confirmed_runs, before, after, changes, findings, diff, root, snippets } = plan;
  const moves = { ...place.moves, ...plan.moves };
  const actions = html`
    <div class="buttons">
      <button class="primary" onClick=${() => onApply(moves)}>Apply to the controls</button>
      <${Action} icon="download" label="Download the scenario" onClick=${() => download({ ...place, moves })} />
    </div>
  `;
  return html`
    <${Verdict} status=${findings.length ? "warning" : "ok"} headline="The smallest settings for ${goal}." aside=${actions}>
      <p>${pooler}</p>
      <p class="muted">The goal held in ${confirmed_runs} further runs on fresh random numbers.</p>
    <//>
    <${Outcomes} outcomes=${{ Before: before, After: after }} />
    <${Changes} changes=${changes} />
    <${Breaks} ...${plan} />
    ${findings.length > 0 && html`<h3>What no size can mend</h3><${Findings} findings=${findings} />`}
    ${diff && html`<${Code} title="Your files" note="for git apply${root === "." ? "" : `, in ${root}`}" text=${diff} file="plan.diff" />`}
    ${snippets.map(({ subject, where, text }) => html`<${Code} title=${subject} note="in ${where}" text=${text} />`)}
  `;
}

const Infeasible = ({ plan: { goal, obstacles, before } }) => html`
  <${Verdict} status="error" headline="No setting can meet the goal: ${goal}." />
  <ul class="card rows">
    ${obstacles.map(({ why, remedy }) => html`<li><p><b>${why}</b></p><p><b class="good">What would: </b>${remedy}</p></li>`)}
  </ul>
  <${Outcomes} outcomes=${{ Now: before }} />
`;

function lacking({ loaded }, goal) {
  if (!loaded) return "A plan needs a load. Close this, and set the requests per second and the service time.";
  return !goal.some(({ text }) => text) && "A plan needs a goal. Give a p99 latency above, such as 500ms.";
}

export function Plan({ place, evaluation, onMove, onApply, onClose }) {
  const [headroom, setHeadroom] = useState(0);
  const view = evaluation.value;
  const goal = view.controls.find(({ kind }) => kind === "goal").controls;
  const need = lacking(view, goal);
  const answer = useAnswer(current(evaluation) && !need ? question("plan", place, { headroom }) : null, { slow: true });
  const plan = current(answer);
  const busy = answer.pending || evaluation.pending;
  return html`
    <${Dialog} title="Plan" lead="For all services together, at full scale and during a rollout." onClose=${onClose}>
      <${Goal} controls=${goal} moves=${place.moves} error=${evaluation.error} onHeadroom=${setHeadroom} ...${{ onMove, headroom }} />
      <div class="plan" aria-busy=${busy}>
        ${need && html`<${Notice} status="note"><p>${need}</p><//>`}
        ${answer.error && html`<${Notice} status="warning"><p>No plan: ${explain(answer.error)}</p><//>`}
        ${answer.pending && html`<label class="searching">Searching with the simulator…<progress></progress></label>`}
        ${plan && html`<${plan.feasible ? Feasible : Infeasible} ...${{ plan, place, onApply }} />`}
      </div>
    <//>
  `;
}
