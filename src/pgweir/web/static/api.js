// Questions to the server. An answer is kept only if it is to the question that is being asked now.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** A question as text, so that two can be compared. */
export const question = (route, { start, moves }, query = {}) =>
  JSON.stringify([`api/${route}?${new URLSearchParams({ start, ...query })}`, moves]);

/** Resolves to {value} or to {error: {key, message}}. */
export async function ask(asked, signal) {
  const [url, moves] = JSON.parse(asked);
  try {
    const response = await fetch(url, { method: "POST", body: JSON.stringify(moves), signal });
    const text = await response.text();
    const isJson = response.headers.get("content-type") === "application/json";
    if (response.ok) return { value: isJson ? JSON.parse(text) : text };
    return isJson ? JSON.parse(text) : { error: { message: `The server answered ${response.status}: ${text}` } };
  } catch {
    return { error: { message: "The server cannot be reached. Is pgweir explore still running?" } };
  }
}

export const explain = ({ key, message }) => (key ? `${key}: ${message}` : message);

/** An answer's value, only while it is to the present question. */
export const current = ({ value, answered }) => (answered ? value : undefined);

/**
 * The answer to `asked`, or to nothing if that is null: {value, error, pending, answered}.
 * `value` is the last good one, which stays while the next is pending or refused.
 *
 * A quick question waits for the one before it, so that a drag cannot pile them up at the server.
 * A `slow` one hangs up on its predecessor, which ends that job, and waits for a pause in the drag.
 */
export function useAnswer(asked, { slow = false } = {}) {
  const [answer, setAnswer] = useState({ asked: null });
  const turn = useRef(Promise.resolve());

  useLayoutEffect(() => {
    if (!asked) return;
    const stale = new AbortController();
    const ready = slow ? new Promise((resume) => setTimeout(resume, 30)) : turn.current;
    turn.current = ready.then(async () => {
      if (stale.signal.aborted) return;
      const { value, error } = await ask(asked, slow ? stale.signal : undefined);
      if (!stale.signal.aborted) setAnswer((last) => ({ asked, value: value ?? last.value, error }));
    });
    return () => stale.abort();
  }, [asked]);

  const settled = Boolean(asked) && answer.asked === asked;
  const error = settled ? answer.error : undefined;
  return { value: answer.value, error, pending: Boolean(asked) && !settled, answered: settled && !error };
}
