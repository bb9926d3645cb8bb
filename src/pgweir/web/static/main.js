// The explorer: asks the server about the state in the URL, and lays out the answers.

import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { html, Section, Verdict } from "pgweir/ui.js";
import { current, question, useAnswer } from "./api.js";
import { Claims } from "./claims.js";
import { Controls } from "./controls.js";
import { Exercise } from "./exercise.js";
import { Findings } from "./findings.js";
import { Gallery } from "./gallery.js";
import { Cascade, Layers } from "./layers.js";
import { Picture } from "./picture.js";
import { Pinned } from "./pinned.js";
import { Plan } from "./plan.js";
import { Simulation } from "./simulation.js";
import { link, OWN, STARTS, switched, usePlace, useRemembered, withMove } from "./state.js";
import { Sweep } from "./sweep.js";
import { Timeline } from "./timeline.js";
import { Toolbar } from "./toolbar.js";
import { Refused, Summary } from "./verdict.js";

/** The cascade and the simulation of a place. A long run is cut short unless it is wanted `whole`. */
function useAnswers(place, focus, whole) {
  const evaluation = useAnswer(place ? question("evaluate", place, { focus }) : null);
  const wanted = place && evaluation.value?.loaded && !evaluation.error;
  const simulation = useAnswer(wanted ? question("simulate", place, whole ? {} : { quick: "" }) : null, { slow: true });
  return [evaluation, simulation];
}

/** Makes moves, and keeps the view from before the last one. A whole drag is one move. */
function useLastMove(place, go, view) {
  const last = useRef({});
  const address = (moves) => link({ ...place, moves, pin: null });
  function change(changes, key, { dragging = false } = {}) {
    const before = last.current.dragging ? last.current.before : view;
    last.current = { key, before, dragging, at: address(changes.moves) };
    go(changes, { dragging });
  }
  const { key, before, at } = last.current;
  return { change, lastKey: key, before: at === address(place.moves) && before !== view ? before : undefined };
}

/** Files can describe several alternatives, such as staging and production. */
function Story({ start }) {
  const others = start.layer ? [] : OWN.filter((other) => other !== start);
  const links = others.map(({ name, title }) => html`<a href=${link({ start: name })}>${title}</a>`);
  return html`
    <header class="story">
      <h1>${start.title}</h1>
      <p class="muted">${start.description}</p>
      ${links.length > 0 && html`<p class="alternatives muted">Also in your files: ${links}</p>`}
    </header>
  `;
}

function Stack({ view, result, pinned, onFocus, onSwitch }) {
  const server = view.controls.find(({ kind }) => kind === "server")?.name;
  const budget = view.servers.find(({ name }) => name === server) ?? view.unplaced ?? view.servers[0];
  const pinnedBudget = pinned?.servers.find(({ name }) => name === budget?.name);
  const pooled = view.nodes.some(({ kind }) => kind === "pooler");
  const when = html`<p class="unit">${view.loaded ? "At the peak load" : "At steady replicas"}</p>`;
  return html`
    <${Section} id="stack" title="The stack" lead=${view.binds?.message} aside=${when}>
      <${Picture} ...${{ view, result, onFocus, onSwitch }} />
      ${budget && html`<${Claims} ...${{ budget, pooled }} pinned=${pinnedBudget} />`}
    <//>
  `;
}

function Limits({ view: { sweep, timeline, controls }, onMove }) {
  const sizeKey = controls.flatMap((group) => group.controls).findLast(({ swept }) => swept)?.key;
  return html`
    <${Section} id="limits" title="At the limit">
      <div class="pair">
        <${Sweep} sweep=${sweep} onPick=${sizeKey && ((size) => onMove(sizeKey, String(size)))} />
        <${Timeline} timeline=${timeline} />
      </div>
    <//>
  `;
}

function Explorer({ start, place, go }) {
  const { moves, pin } = place;
  const focus = place.focus || start.focus;
  const [dialog, setDialog] = useState(null);
  const [wholeAt, setWholeAt] = useState(null);
  const [planned, setPlanned] = useState(false);
  const [solved, setSolved] = useRemembered("solved", []);

  const whole = wholeAt === link(place);
  const [evaluation, simulation] = useAnswers(place, focus, whole);
  const [pinnedView, pinnedRun] = useAnswers(pin, focus, whole).map(current);
  // A link with a bad value in it still needs controls to correct it with.
  const unmoved = useAnswer(
    evaluation.error && !evaluation.value ? question("evaluate", { ...place, moves: {} }) : null,
  );
  const view = evaluation.value ?? unmoved.value;
  const result = current(evaluation) && current(simulation);
  const { change, lastKey, before } = useLastMove(place, go, view);

  const onMove = (key, text, how) => change({ moves: withMove(moves, key, text) }, key, how);
  const onSwitch = (tier, on) => change({ moves: switched(start, moves, tier, on) }, tier);
  const onFocus = (node) => go({ focus: node });
  const onWhole = () => setWholeAt(link(place));
  const onForget = () => setSolved([]);
  const onClose = () => setDialog(null);
  function onApply(planMoves) {
    change({ moves: planMoves, pin: pin ?? { start: start.name, moves } });
    setPlanned(true);
    onClose();
  }

  const { error } = evaluation;
  const toolbar = html`<${Toolbar} place=${place} usable=${view && !error} go=${go} onOpen=${setDialog} />`;
  const undo = () => go({ moves: error.key in moves ? withMove(moves, error.key, null) : {} });
  const refusal = error && html`<${Refused} error=${error} view=${view} onUndo=${undo} />`;
  if (!view) return html`${toolbar}<main aria-busy=${!refusal}>${refusal}</main>`;

  const onSolved = () => setSolved([...solved, start.name]);
  const exercise = { start, moves, view: current(evaluation), result, planned, solved, onSolved };
  return html`
    ${toolbar}
    <div class="workspace">
      <${Controls} ...${{ start, view, moves, error, lastKey, onMove, onFocus, onSwitch }} />
      <main class=${refusal ? "refused" : ""} aria-busy=${evaluation.pending}>
        <div class="opening">
          <${Story} start=${start} />
          ${refusal || html`<${Summary} ...${{ view, simulation }} pinned=${pinnedRun} showsFix=${!start.layer} />`}
          <${Cascade} view=${view} before=${before} />
          ${start.layer && html`<${Exercise} ...${exercise} />`}
          ${pinnedView && html`<${Pinned} ...${{ place, view, pinnedView, go }} />`}
        </div>
        <${Stack} ...${{ view, result, onFocus, onSwitch }} pinned=${pinnedView} />
        <${Layers} view=${view} before=${before} />
        ${view.sweep && html`<${Limits} view=${view} onMove=${onMove} />`}
        ${view.loaded && html`<${Simulation} answer=${simulation} pinned=${pinnedRun} onWhole=${onWhole} />`}
        <${Findings} id="findings" title="Findings" findings=${view.findings} />
      </main>
    </div>
    ${dialog === "gallery" && html`<${Gallery} layers=${view.layers} ...${{ start, solved, onForget, onClose }} />`}
    ${dialog === "plan" && html`<${Plan} ...${{ place, evaluation, onMove, onApply, onClose }} />`}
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
