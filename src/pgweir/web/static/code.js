// Text to take away: a snippet to copy, or a diff that can also be saved.

import { useState } from "preact/hooks";
import { html } from "pgweir/ui.js";
import { Action, saveFile } from "./toolbar.js";

function diffLine(line) {
  const kind = /^(--- a\/|\+\+\+ b\/|@@)/.test(line) ? "place" : { "+": "added", "-": "removed" }[line[0]];
  return html`<span class=${kind}>${line}</span>`;
}

function Copy({ text }) {
  const [copied, setCopied] = useState(false);
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(true));
  return html`<${Action} icon=${copied ? "ok" : "copy"} label=${copied ? "Copied" : "Copy"} onClick=${copy} />`;
}

/** With a `file` name, the text is a diff. */
export function Code({ title, note, text, file }) {
  return html`
    <figure class="card code">
      <figcaption>
        <h3>${title} <span class="unit">${note}</span></h3>
        ${isSecureContext && html`<${Copy} text=${text} />`}
        ${file && html`<${Action} icon="download" label="Download the diff" onClick=${() => saveFile(file, text)} />`}
      </figcaption>
      <pre tabindex="0">${file ? text.trimEnd().split(/\r?\n/).map(diffLine) : text}</pre>
    </figure>
  `;
}
