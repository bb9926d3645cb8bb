// What becomes of a request that finds no free connection, and who sees it.

import { seconds } from "pgweir/format.js";
import { html } from "pgweir/ui.js";

const Exit = ({ exit: { id, title, node, at_s, reached, application, database } }) => html`
  <li class=${reached ? "reached" : ""} data-exit=${id}>
    <b class="when">${at_s == null ? "off" : at_s ? seconds(at_s) : "at once"}</b>
    <div>
      <p><b>${title}</b> <span class="unit">${node}${!reached && at_s != null && ", never reached"}</span></p>
      <dl class="workings">
        <dt>application</dt>
        <dd>${application}</dd>
        <dt>database</dt>
        <dd>${database}</dd>
      </dl>
    </div>
  </li>
`;

export const Timeline = ({ timeline: { subject, exits, verdict } }) => html`
  <div class="card timeline" id="timeline">
    <h3>A request that finds no free connection <span class="unit">${subject}</span></h3>
    <p class="sentence">${verdict}</p>
    <ol>
      ${exits.map((exit) => html`<${Exit} key=${exit.id} exit=${exit} />`)}
    </ol>
  </div>
`;
