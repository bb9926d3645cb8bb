// The five layers, each with its verdict, its arithmetic, and what the last move changed; and the findings.

import { milliseconds, number, plural, seconds } from "pgweir/format.js";
import { Badge, html } from "pgweir/ui.js";

const MOST_FINDINGS = 5;
const UNITS = { ms: milliseconds, s: seconds };

const amount = (figure) => (figure ? (UNITS[figure.unit]?.(figure.value) ?? number(figure.value) + figure.unit) : "none");

const Workings = ({ workings }) => html`
  <dl class="workings">
    ${workings.map(([label, text]) => html`<dt>${label}</dt><dd>${text}</dd>`)}
  </dl>
`;

/** Each figure that reads differently now, as [label, before, after]. */
function changes(before, after) {
  const [old, now] = [before, after].map(({ figures }) => new Map(figures.map((figure) => [figure.key, figure])));
  return [...new Map([...now, ...old]).values()]
    .map(({ key, label }) => [label, amount(old.get(key)), amount(now.get(key))])
    .filter(([, from, to]) => from !== to);
}

function LastMove({ before, layer }) {
  const changed = changes(before, layer);
  if (!changed.length) {
    const same = before.verdict === layer.verdict;
    return html`<p class="last-move">${same ? "No change from the last move." : `Before the last move: ${before.verdict}`}</p>`;
  }
  return html`
    <ul class="last-move" aria-label="Changed by the last move">
      ${changed.map(([label, from, to]) => html`<li>${label} <span>${from} → <b>${to}</b></span></li>`)}
    </ul>
  `;
}

const Layer = ({ layer, before }) => html`
  <li class="layer" data-layer=${layer.id}>
    <h3><${Badge} status=${layer.status} />${layer.title}</h3>
    <div>
      <p class="sentence">${layer.verdict}</p>
      <${Workings} workings=${layer.workings} />
    </div>
    ${before && html`<${LastMove} before=${before} layer=${layer} />`}
  </li>
`;

export const Layers = ({ layers, before }) => html`
  <ol class="card rows">
    ${layers.map((layer, at) => html`<${Layer} key=${layer.id} layer=${layer} before=${before?.[at]} />`)}
  </ol>
`;

const Finding = ({ finding: { rule, severity, message, file, line, source, workings, help } }) => html`
  <li class="finding">
    <h3><${Badge} status=${severity} />${message}</h3>
    <p class="unit"><code>${rule}</code>${file && html` at <code>${file}${line && `:${line}`} ${source}</code>`}</p>
    <${Workings} workings=${help ? [...workings, ["fix", help]] : workings} />
  </li>
`;

export function Findings({ findings }) {
  const list = (some) => html`<ul class="card rows">${some.map((finding) => html`<${Finding} finding=${finding} />`)}</ul>`;
  const rest = findings.slice(MOST_FINDINGS);
  return html`
    ${list(findings.slice(0, MOST_FINDINGS))}
    ${rest.length > 0 && html`<details class="more"><summary>${plural(rest.length, "more finding")}</summary>${list(rest)}</details>`}
  `;
}
