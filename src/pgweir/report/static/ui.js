// The template tag, and the small pieces that every view is made of.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);

const ICONS = {
  ok: "M3.5 8.5l3 3 6-7",
  error: "M4.5 4.5l7 7m0-7l-7 7",
  warning: "M8 3.5v5.5m0 3.2v.1",
  note: "M8 7v5.5m0-8.7v.1",
  chevron: "M4 6l4 4 4-4",
  reset: "M3 3v3.5h3.5M3.3 6.5A5 5 0 1 1 3.4 10",
  pin: "M6 2h4l-.5 4L12 9H4l2.5-3zM8 9v5",
  download: "M8 2v8m-3-3l3 3 3-3M3 13.5h10",
  copy: "M5.5 5.5h8v8h-8zM3 10.5h-.5v-8h8V3",
  plan: "M2 13l4-5 3 2.5L14 3m-3.5 0H14v3.5",
  gallery: "M2.5 2.5h4v4h-4zm7 0h4v4h-4zm-7 7h4v4h-4zm7 0h4v4h-4z",
  theme: "M8 2a6 6 0 1 0 6 6.5A4.5 4.5 0 0 1 8 2z",
};
const STATUS_WORDS = { ok: "Fine", error: "Error", warning: "Warning", note: "Note" };

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

/** A status as a shape and a word, so that colour is never the only sign. */
export const Badge = ({ status, label = STATUS_WORDS[status] }) =>
  html`<span class="badge ${status}" role="img" aria-label=${label}><${Icon} name=${status} /></span>`;

export const Logo = () => html`
  <span class="logo">
    <svg viewBox="0 0 28 28" aria-hidden="true">
      <rect width="28" height="28" rx="7" />
      <path d="M5 9h7.5c4 0 3 10 7 10H23M5 14h5.5M5 19h7" />
    </svg>
    pgweir
  </span>
`;

export const Section = ({ id, title, lead, aside, busy, children }) => html`
  <section id=${id} aria-labelledby="${id}-title" aria-busy=${busy}>
    <header class="section-head">
      <div>
        <h2 id="${id}-title">${title}</h2>
        ${lead && html`<p class="muted">${lead}</p>`}
      </div>
      ${aside}
    </header>
    ${children}
  </section>
`;

export const Verdict = ({ status, headline, aside, children }) => html`
  <div class="verdict ${status}">
    <${Badge} status=${status} />
    <div>
      <p class="headline" role="status">${headline}</p>
      ${children}
    </div>
    ${aside}
  </div>
`;

/** Text in which `this` is code. */
export const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

export const Notice = ({ status, children }) =>
  html`<div class="notice ${status}"><${Badge} status=${status} />${children}</div>`;

export const Swatch = ({ color, kind = "" }) =>
  html`<span class="swatch ${kind}" style="--swatch: var(--${color})"></span>`;

/** The colour of the nth of several things that have no colour of their own. */
export const tint = (index) => `series-${(index % 6) + 1}`;

/** Rows of cells, the first of which names its row. It scrolls sideways when it must, by keyboard too. */
export const Table = ({ label, head, rows, prose = [] }) => html`
  <div class="table" role="region" aria-label=${label} tabindex="0">
    <table>
      <thead>
        <tr>
          ${head.map((name, at) => html`<th scope="col" class=${prose.includes(at) ? "prose" : ""}>${name}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          ([name, ...cells]) => html`
            <tr>
              <th scope="row">${name}</th>
              ${cells.map((cell, at) => html`<td class=${prose.includes(at + 1) ? "prose" : ""}>${cell}</td>`)}
            </tr>
          `,
        )}
      </tbody>
    </table>
  </div>
`;
