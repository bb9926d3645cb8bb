// What the rules found. Notes, and faults beyond the first few, are one click away.

import { plural } from "pgweir/format.js";
import { Badge, html, Section, withCode } from "pgweir/ui.js";

const MOST_OPEN = 6;

export const faultsOf = ({ findings }) => findings.filter(({ severity }) => severity !== "note");

export const Workings = ({ workings }) => html`
  <dl class="workings">${workings.map(([label, text]) => html`<dt>${label}</dt><dd>${text}</dd>`)}</dl>
`;

const Finding = ({ finding: { rule, severity, message, file, line, source, workings, help } }) => html`
  <li class="finding">
    <h3><${Badge} status=${severity} />${message}</h3>
    <p class="unit"><code>${rule}</code>${file && html` at <code>${file}${line && `:${line}`} ${source}</code>`}</p>
    <${Workings} workings=${help ? [...workings, ["fix", withCode(help)]] : workings} />
  </li>
`;

const list = (findings) =>
  findings.length > 0 &&
  html`<ul class="card rows">${findings.map((finding) => html`<${Finding} finding=${finding} />`)}</ul>`;

export function Findings({ id, title, findings }) {
  if (!findings.length) return null;
  const open = findings.length > MOST_OPEN ? faultsOf({ findings }).slice(0, MOST_OPEN) : findings;
  const rest = findings.slice(open.length);
  const noun = faultsOf({ findings: rest }).length ? "more finding" : "note";
  const more = html`<details class="more"><summary>${plural(rest.length, noun)}</summary>${list(rest)}</details>`;
  return html`<${Section} id=${id} title=${title}>${list(open)}${rest.length > 0 && more}<//>`;
}
