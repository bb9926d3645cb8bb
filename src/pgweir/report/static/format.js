// Numbers as people read them. Each function shows a missing value as a dash.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0, roundingMode: "halfEven" });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const orDash = (format) => (value) => (value == null ? "–" : format(value));

export const number = orDash((value) => (Math.abs(value) >= 100 ? WHOLE : THREE_DIGITS).format(value));

export const whole = orDash((value) => WHOLE.format(value));

/** Short enough for an axis. */
export const compact = orDash((value) => (Math.abs(value) < 10_000 ? number(value) : COMPACT.format(value)));

export const seconds = orDash((value) => {
  if (value === 0) return "0";
  if (value < 1) return `${number(value * 1000)} ms`;
  return value < 7200 ? `${number(value)} s` : `${number(value / 3600)} h`;
});

export const milliseconds = orDash((value) => seconds(value / 1000));

export const percent = orDash((share) => `${Number((share * 100).toPrecision(share < 0.1 ? 2 : 3))}%`);

export const perSecond = orDash((value) => `${number(value)}/s`);

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
