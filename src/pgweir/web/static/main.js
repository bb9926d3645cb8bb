// The explorer: asks the server about the state in the URL, and lays out the answers.

import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { html, Section, Verdict } from "pgweir/ui.js";
import { question, useAnswer } from "./api.js";
import { Claims } from "./claims.js";
import { Controls } from "./controls.js";
import { Exercise, Gallery } from "./gallery.js";
import { Findings, Layers } from "./layers.js";
import { Picture } from "./picture.js";
import { Plan } from "./plan.js";
import { Simulation } from "./simulation.js";
import { link, STARTS, usePlace, useRemembered } from "./state.js";
import { Sweep } from "./sweep.js";
import { Timeline } from "./timeline.js";
import { Pinned, Toolbar } from "./toolbar.js";
import { Summary } from "./verdict.js";

/** An answer's value, only while it is to the present question. */
const current = ({ value, error, pending }) => (pending || error ? undefined : value);

const without = (moves, unwanted) => Object.fromEntries(Object.entries(moves).filter(([key]) => !unwanted(key)));

/** The simulation of a place: the first part of a long run, until `runWhole` is called for that place. */
function useSimulation(place, loaded, whole) {
  return useAnswer(loaded ? question("simulate", place, whole ? {} : { quick: "" }) : null, { slow: true });
}

function Refused({ error, place, go }) {
  const { key, message } = error;
  const undo = () => go({ moves: key in place.moves ? without(place.moves, (each) => each === key) : {} });
  return html`
    <div id="verdict" role="status">
      <${Verdict} status="warning" headline=${key ? `${key}: ${message}` : message}>
        ${key && html`<p class="muted">The page shows the last settings that could be used. <button class="link" onClick=${undo}>Undo</button></p>`}
      <//>
    </div>
  `;
}

function Explorer({ start, place, go }) {
  const { moves, pin } = place;
  const focus = place.focus || start.focus;
  const [dialog, setDialog] = useState(null);
  const [wholeAt, setWholeAt] = useState(null);
  const [solved, setSolved] = useRemembered("solved", []);
  const lastMove = useRef({});

  const evaluation = useAnswer(question("evaluate", place, { focus }));
  // A link with a bad value in it still needs controls to correct it with.
  const unmoved = useAnswer(evaluation.value || !evaluation.error ? null : question("evaluate", { ...place, moves: {} }));
  const view = evaluation.value ?? unmoved.value;
  const pinnedView = useAnswer(pin ? question("evaluate", pin, { focus }) : null);

  const whole = wholeAt === link(place);
  const simulation = useSimulation(place, view?.loaded && !evaluation.error, whole);
  const pinnedRun = useSimulation(pin, pin && current(pinnedView)?.loaded, whole);
  const result = view?.loaded && current(evaluation) ? current(simulation) : undefined;

  /** Each drag is one move, which the layers compare with the view from before it. */
  function change(nextMoves, key, { dragging = false } = {}) {
    const before = lastMove.current.dragging ? lastMove.current.before : view;
    lastMove.current = { key, before, dragging, at: link({ ...place, moves: nextMoves, pin: null }) };
    go({ moves: nextMoves }, { dragging });
  }
  const onMove = (key, text, how) => change(text === null ? without(moves, (each) => each === key) : { ...moves, [key]: text }, key, how);
  function onPooler(wanted) {
    const kept = without(moves, (key) => key.startsWith("pgbouncer") || key.endsWith(".via"));
    change("pgbouncer" in moves ? kept : { pgbouncer: String(wanted), ...kept }, "pgbouncer");
  }
  const onFocus = (node) => go({ focus: node });

  const toolbar = html`<${Toolbar} place=${place} usable=${view && !evaluation.error} go=${go} onOpen=${setDialog} />`;
  const refusal = evaluation.error && html`<${Refused} error=${evaluation.error} place=${place} go=${go} />`;
  if (!view) return html`${toolbar}<main aria-busy=${!refusal}>${refusal}</main>`;

  const { key: lastKey, before, at } = lastMove.current;
  const earlier = at === link({ ...place, pin: null }) && before !== view ? before : undefined;
  const pinned = pin ? current(pinnedView) : undefined;
  const server = view.controls.find(({ kind }) => kind === "server")?.name;
  const budget = view.servers.find(({ name }) => name === server) ?? view.servers[0];
  const sizeKey = view.controls.flatMap(({ controls }) => controls).findLast(({ label }) => /pool size$/i.test(label))?.key;
  const close = () => setDialog(null);

  return html`
    ${toolbar}
    <div class="workspace">
      <${Controls} ...${{ view, moves, lastKey, onMove, onFocus, onPooler }} error=${evaluation.error} />
      <main class=${refusal ? "refused" : ""} aria-busy=${evaluation.pending}>
        <div class="opening">
          <header class="story">
            <h1>${start.title}</h1>
            ${start.description && html`<p class="muted">${start.description}</p>`}
          </header>
          ${refusal || html`<${Summary} view=${view} result=${result} simulation=${simulation} showsFix=${!start.layer} />`}
          ${start.layer &&
          html`<${Exercise} ...${{ start, moves, result, solved }} view=${current(evaluation)} onSolved=${() => setSolved([...solved, start.name])} />`}
          ${pinned && html`<${Pinned} place=${place} view=${view} pinnedView=${pinned} go=${go} />`}
        </div>
        <${Section} id="stack" title="The stack" lead=${view.binds?.message} aside=${html`<p class="unit">At steady replicas and the peak load</p>`}>
          <${Picture} view=${view} result=${result} onFocus=${onFocus} />
          ${budget && html`<${Claims} budget=${budget} pooled=${view.nodes.some(({ kind }) => kind === "pooler")} pinned=${pinned?.servers.find(({ name }) => name === budget.name)} />`}
        <//>
        <${Section} id="layers" title="Five layers"><${Layers} layers=${view.layers} before=${earlier?.layers} /><//>
        ${(view.sweep || view.timeline) &&
        html`
          <${Section} id="limits" title="At the limit">
            <div class="pair">
              ${view.sweep && html`<${Sweep} sweep=${view.sweep} onPick=${sizeKey && ((size) => onMove(sizeKey, String(size)))} />`}
              ${view.timeline && html`<${Timeline} timeline=${view.timeline} />`}
            </div>
          <//>
        `}
        <${Simulation} loaded=${view.loaded} answer=${simulation} pinned=${pinned?.loaded && current(pinnedRun)} onWhole=${() => setWholeAt(link(place))} />
        ${view.findings.length > 0 && html`<${Section} id="findings" title="Findings"><${Findings} findings=${view.findings} /><//>`}
      </main>
    </div>
    ${dialog === "gallery" && html`<${Gallery} layers=${view.layers} solved=${solved} current=${start} onForget=${() => setSolved([])} onClose=${close} />`}
    ${dialog === "plan" && html`<${Plan} place=${place} go=${go} onClose=${close} />`}
  `;
}

function App() {
  const [place, go] = usePlace();
  const start = STARTS.find(({ name }) => name === place.start);
  useEffect(() => {
    document.title = `${start?.title ?? "Explorer"} · pgweir`;
    scrollTo(0, 0);
  }, [start]);
  if (start) return html`<${Explorer} key=${start.name} start=${start} place=${place} go=${go} />`;
  return html`
    <main class="report">
      <${Verdict} status="warning" headline="This link is to a stack that this server was not started on.">
        <p><a href=${link({ start: STARTS[0].name })}>Open ${STARTS[0].title}</a></p>
      <//>
    </main>
  `;
}

render(html`<${App} />`, document.getElementById("app"));
