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
  const option = (share) => html`<option value=${share}>${share ? `${percent(share)} more load` : "none"}</option>`;
  return html`
    <div class="card goal" role="group" aria-label="Goal">
      ${controls.map(field)}
      <div class="control main">
        <label class="name" for="headroom">Headroom</label>
        <div class="input">
          <select id="headroom" value=${headroom} onChange=${({ target }) => onHeadroom(target.value)}>
            ${HEADROOMS.map(option)}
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
  const head = ["", "Goal", ...figures.map(({ label }) => label), ...servers.map(({ name }) => `${name} in a rollout`)];
  const rows = Object.entries(outcomes).map(([name, outcome]) => [
    name,
    marked(outcome.goal_met ? "met" : "missed", outcome.goal_met),
    ...figures.map(({ of, format }) => format(of(outcome.summary))),
    ...outcome.servers.map(slots),
  ]);
  return html`<div class="card outcomes"><${Table} label="Outcomes" head=${head} rows=${rows} /></div>`;
}

function Changes({ changes }) {
  const rows = changes.map(({ subject, setting, before, after, reason }) => {
    const was = before === after ? "stays" : before != null && `${before} →`;
    return [
      html`<span class="muted">${subject}</span> <code>${setting}</code>`,
      html`<span class="muted">${was}</span> <b>${String(after)}</b>`,
      reason,
    ];
  });
  const head = ["Setting", "Value", "Why"];
  return html`<div class="card"><${Table} label="Settings" head=${head} prose=${[2]} rows=${rows} /></div>`;
}

function Breaks({ breaks_at: breaks }) {
  if (!breaks) return html`<${Notice} status="ok"><p>No load that was tried breaks it.</p><//>`;
  const load = `${number(breaks.factor)} times this load (${perSecond(breaks.requests_per_s)})`;
  return html`<${Notice} status="note"><p><b>It breaks at ${load}.</b> ${breaks.bottleneck}</p><//>`;
}

function Feasible({ plan, place, onApply }) {
  const { goal, pooler, confirmed_runs, before, after, changes, findings, diff, root, snippets } = plan;
  const moves = { ...place.moves, ...plan.moves };
  const status = findings.length ? "warning" : "ok";
  const use = root === "." ? "for git apply" : `for git apply, in ${root}`;
  const actions = html`
    <div class="buttons">
      <button class="primary" onClick=${() => onApply(moves)}>Apply to the controls</button>
      <${Action} icon="download" label="Download the scenario" onClick=${() => download({ ...place, moves })} />
    </div>
  `;
  return html`
    <${Verdict} status=${status} headline="The smallest settings for ${goal}." aside=${actions}>
      <p>${pooler}</p>
      <p class="muted">The goal held in ${confirmed_runs} further runs on fresh random numbers.</p>
    <//>
    <${Outcomes} outcomes=${{ Before: before, After: after }} />
    <${Changes} changes=${changes} />
    <${Breaks} ...${plan} />
    <${Findings} id="remaining" title="What no size can mend" findings=${findings} />
    ${diff && html`<${Code} title="Your files" note=${use} text=${diff} file="plan.diff" />`}
    ${snippets.map(({ subject, where, text }) => html`<${Code} title=${subject} note="in ${where}" text=${text} />`)}
  `;
}

const Obstacle = ({ why, remedy }) => html`
  <li>
    <p><b>${why}</b></p>
    <p><b class="good">What would: </b>${remedy}</p>
  </li>
`;

const Infeasible = ({ plan: { goal, obstacles, before } }) => html`
  <${Verdict} status="error" headline="No setting can meet the goal: ${goal}." />
  <ul class="card rows">${obstacles.map(Obstacle)}</ul>
  <${Outcomes} outcomes=${{ Now: before }} />
`;

function lacking({ loaded }, goal) {
  if (!loaded) return "A plan needs a load. Close this, and set the requests per second and the service time.";
  return !goal.some(({ text }) => text) && "A plan needs a goal. Give a p99 latency above, such as 500ms.";
}

export function Plan({ place, evaluation, onMove, onApply, onClose }) {
  const [headroom, onHeadroom] = useState(0);
  const { value: view, error } = evaluation;
  const goal = view.controls.find(({ kind }) => kind === "goal").controls;
  const need = lacking(view, goal);
  const answer = useAnswer(current(evaluation) && !need ? question("plan", place, { headroom }) : null, { slow: true });
  const plan = current(answer);
  const busy = answer.pending || evaluation.pending;
  return html`
    <${Dialog} title="Plan" lead="For all services together, at full scale and during a rollout." onClose=${onClose}>
      <${Goal} controls=${goal} moves=${place.moves} ...${{ error, onMove, headroom, onHeadroom }} />
      <div class="plan" aria-busy=${busy}>
        ${need && html`<${Notice} status="note"><p>${need}</p><//>`}
        ${answer.error && html`<${Notice} status="warning"><p>No plan: ${explain(answer.error)}</p><//>`}
        ${answer.pending && html`<label class="searching">Searching with the simulator…<progress></progress></label>`}
        ${plan && html`<${plan.feasible ? Feasible : Infeasible} ...${{ plan, place, onApply }} />`}
      </div>
    <//>
  `;
}
