// A modal dialog. The browser traps the focus in it, closes it on Escape, and gives the focus back.

import { useLayoutEffect, useRef } from "preact/hooks";
import { html, Icon } from "pgweir/ui.js";

export function Dialog({ title, lead, onClose, children }) {
  const dialog = useRef(null);
  useLayoutEffect(() => dialog.current.showModal(), []);
  return html`
    <dialog ref=${dialog} closedby="any" aria-labelledby="dialog-title" onClose=${onClose}>
      <header>
        <div>
          <h2 id="dialog-title">${title}</h2>
          <p class="muted">${lead}</p>
        </div>
        <button class="plain" aria-label="Close" onClick=${() => dialog.current.close()}>
          <${Icon} name="error" />
        </button>
      </header>
      ${children}
    </dialog>
  `;
}
