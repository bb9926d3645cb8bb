// What the page shows lives in its URL: a start, the moves made since, the chosen node and a pinned configuration.

import { useEffect, useState } from "preact/hooks";

export const STARTS = JSON.parse(document.getElementById("data").textContent);
export const EXAMPLES = STARTS.filter(({ layer }) => layer);
export const OWN = STARTS.filter(({ layer }) => !layer);

/** Each kind of node: its title, and its table in a scenario. */
export const TIERS = {
  service: { title: "Application", tier: "service", toAdd: "Add an application" },
  pooler: { title: "Pooler", tier: "pgbouncer", toAdd: "Use a pooler" },
  server: { title: "PostgreSQL", tier: "postgres", toAdd: "Add a stock server" },
};

const PINNED = "pinned.";

function parse(hash) {
  const {
    start = STARTS[0].name,
    focus = "",
    pinned,
    ...rest
  } = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const { moves = [], pinnedMoves = [] } = Object.groupBy(Object.entries(rest), ([key]) =>
    key.startsWith(PINNED) ? "pinnedMoves" : "moves",
  );
  return {
    start,
    focus,
    moves: Object.fromEntries(moves),
    pin: pinned && {
      start: pinned,
      moves: Object.fromEntries(pinnedMoves.map(([key, text]) => [key.slice(PINNED.length), text])),
    },
  };
}

/** The link to a state. */
export function link({ start, focus, moves = {}, pin }) {
  const fields = new URLSearchParams({ start, ...(focus && { focus }), ...moves, ...(pin && { pinned: pin.start }) });
  for (const [key, text] of Object.entries(pin?.moves ?? {})) fields.set(PINNED + key, text);
  return `#${fields}`.replaceAll("%5B", "[").replaceAll("%5D", "]").replaceAll("%3A", ":");
}

const without = (moves, unwanted) => Object.fromEntries(Object.entries(moves).filter(([key]) => !unwanted(key)));

/** A `text` of null takes the move back. */
export const withMove = (moves, key, text) =>
  text === null ? without(moves, (each) => each === key) : { ...moves, [key]: text };

/** The moves with a tier switched on or off. Those that depend on it go. */
export function switched(start, moves, tier, on) {
  const kept = without(moves, (key) => key.startsWith(tier) || /\.(via|server)$/.test(key));
  return on === start.tiers.includes(tier) ? kept : { [tier]: String(on), ...kept };
}

export const isOn = (start, moves, tier) =>
  `${tier}[0].name` in moves || (tier in moves ? moves[tier] === "true" : start.tiers.includes(tier));

/** The state, and a function that changes it. A change in mid-drag stays out of the history, so Back undoes a move. */
export function usePlace() {
  const [place, setPlace] = useState(() => parse(location.hash));
  useEffect(() => {
    const follow = () => setPlace(parse(location.hash));
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);

  function go(changes, { dragging = false } = {}) {
    const next = { ...place, ...changes };
    if (!dragging && link(next) !== location.hash) history.pushState(null, "", link(next));
    setPlace(next);
  }
  return [place, go];
}

/** A value that this browser remembers, if it is allowed to. */
export function useRemembered(name, initial) {
  const key = `pgweir.${name}`;
  const [value, setValue] = useState(() => {
    try {
      return JSON.parse(localStorage.getItem(key)) ?? initial;
    } catch {
      return initial;
    }
  });

  function remember(next) {
    setValue(next);
    try {
      localStorage.setItem(key, JSON.stringify(next));
    } catch {
      // Storage is switched off; the value lasts as long as the page.
    }
  }
  return [value, remember];
}
