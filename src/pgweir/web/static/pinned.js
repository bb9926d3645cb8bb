// The strip that says how the settings differ from the pinned ones.

import { html, Icon } from "pgweir/ui.js";
import { STARTS } from "./state.js";

const MOST_LISTED = 8;

/** Each setting in sight, by key. */
function settings({ controls, nodes }) {
  const text = nodes.some(({ kind }) => kind === "pooler") ? "on" : "off";
  const all = [{ key: "pgbouncer", name: "pooler", text }, ...controls.flatMap((group) => group.controls)];
  return new Map(all.map((control) => [control.key, control]));
}

function differences({ moves, pin }, view, pinnedView) {
  const [now, then] = [settings(view), settings(pinnedView)];
  return Object.keys({ pgbouncer: "", ...pin.moves, ...moves }).flatMap((key) => {
    const [from, to] = [then.get(key)?.text ?? pin.moves[key], now.get(key)?.text ?? moves[key]];
    if (from === to || key.endsWith(".name")) return [];
    const name = (now.get(key) ?? then.get(key))?.name ?? key;
    return html`<li><code>${name}</code> ${from} → <b>${to || "not set"}</b></li>`;
  });
}

export function Pinned({ place, view, pinnedView, go }) {
  const { pin } = place;
  const elsewhere = pin.start !== place.start && STARTS.find(({ name }) => name === pin.start).title;
  const items = elsewhere ? [html`<li>${elsewhere}</li>`] : differences(place, view, pinnedView);
  return html`
    <div class="pinned" role="group" aria-label="Pinned">
      <b><${Icon} name="pin" />Pinned</b>
      <ul>
        ${items.length ? items.slice(0, MOST_LISTED) : html`<li>Move a setting to compare.</li>`}
        ${items.length > MOST_LISTED && html`<li>and ${items.length - MOST_LISTED} more</li>`}
      </ul>
      ${items.length > 0 && html`<button class="link" onClick=${() => go(pin)}>Go back to it</button>`}
    </div>
  `;
}
