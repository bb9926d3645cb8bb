// The page of one run, drawn from the data that is embedded in it.

import { render } from "preact";
import { plural, seconds } from "pgweir/format.js";
import { outcome, Run } from "pgweir/run.js";
import { html, Logo, Section, Verdict } from "pgweir/ui.js";

const { result, measured } = JSON.parse(document.getElementById("data").textContent);
const shown = measured ?? result;
const title = measured ? "Measured on real servers, beside the prediction" : "Simulation";
const facts = [plural(shown.summary.requests, "request"), seconds(shown.duration_s), `seed ${shown.seed}`];
if (shown.runs > 1) facts.push(plural(shown.runs, "run"));

render(
  html`
    <header class="top"><${Logo} /><h1>${result.title}</h1></header>
    <main class="report">
      <${Verdict} ...${outcome(shown)}>
        <p>${shown.bottleneck}</p>
        ${shown.goal_misses.slice(0, 4).map((miss) => html`<p class="muted">${miss}.</p>`)}
      <//>
      <${Section} id="run" title=${title} lead=${facts.join(" · ")}>
        <${Run} result=${shown} name="Measured" other=${measured && result} otherName="Predicted" />
      <//>
    </main>
  `,
  document.getElementById("app"),
);
