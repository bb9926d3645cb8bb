// What the rules found. Notes, and faults beyond the first few, are one click away.

import { plural } from "pgweir/format.js";
import { Badge, html, withCode } from "pgweir/ui.js";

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

export function Findings({ findings }) {
  const open = findings.length > MOST_OPEN ? faultsOf({ findings }).slice(0, MOST_OPEN) : findings;
  const rest = findings.slice(open.length);
  const noun = faultsOf({ findings: rest }).length ? "more finding" : "note";
  return html`
    ${list(open)}
    ${rest.length > 0 && html`<details class="more"><summary>${plural(rest.length, noun)}</summary>${list(rest)}</details>`}
  `;
}
