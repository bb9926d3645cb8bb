// A line chart whose legend reads out the values under the pointer, or under the arrow keys.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { compact, number, seconds } from "pgweir/format.js";
import { html, Swatch } from "pgweir/ui.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");

/** A canvas cannot use the style sheet's variables, so they are resolved through an element. */
function paint(element, color, opacity = 1) {
  element.style.color = `rgb(from var(--${color}) r g b / ${opacity})`;
  return getComputedStyle(element).color;
}

function options(element, latest, onCursor) {
  const { series, height = 150, group, whole, xWhole } = latest.current;
  const font = `11px ${getComputedStyle(element).fontFamily}`;
  const axis = { font, stroke: () => paint(element, "muted"), ticks: { show: false }, gap: 6 };
  const integers = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
  const ticks = (pick) => (_, values) => values.map(pick(latest.current));
  return {
    width: element.clientWidth,
    height,
    padding: [10, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 6 }, sync: group && { key: group } },
    scales: {
      x: { time: false, range: (_, least, most) => [latest.current.xFrom ?? least, most] },
      y: { range: (_, __, most) => [0, latest.current.yMost ?? (most * 1.08 || 1)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 64,
        grid: { show: false },
        values: ticks((p) => p.xFormat),
        ...(xWhole && { incrs: integers }),
      },
      {
        ...axis,
        size: 52,
        space: height / 6,
        grid: { stroke: () => paint(element, "grid"), width: 1 },
        values: ticks((p) => p.tick ?? compact),
        ...(whole && { incrs: integers }),
      },
    ],
    series: [
      {},
      ...series.map(({ color, dashed, filled, broad }) => ({
        stroke: () => paint(element, color, broad ? 0.45 : 1),
        fill: filled ? () => paint(element, color, 0.12) : undefined,
        width: broad ? 5 : dashed ? 1.25 : 1.75,
        dash: dashed ? [4 * uPlot.pxRatio, 4 * uPlot.pxRatio] : undefined,
        points: { show: false },
        pxAlign: 0,
      })),
    ],
    hooks: {
      drawClear: [(plot) => drawMarks(plot, latest.current, (color) => paint(element, color))],
      setCursor: [(plot) => onCursor(plot.cursor.idx)],
    },
  };
}

/** Behind the lines: a shaded range of x, and upright rules. */
function drawMarks(plot, { shade, rules = [] }, paint) {
  const { ctx, bbox } = plot;
  const at = (x) => Math.max(bbox.left, Math.min(bbox.left + bbox.width, plot.valToPos(x, "x", true)));
  if (shade) {
    ctx.fillStyle = paint("ok-soft");
    ctx.fillRect(at(shade[0]), bbox.top, Math.max(3, at(shade[1]) - at(shade[0])), bbox.height);
  }
  for (const { x, color } of rules) {
    ctx.fillStyle = paint(color);
    ctx.fillRect(Math.round(at(x)), bbox.top, uPlot.pxRatio, bbox.height);
  }
}

function describe({ title, series, format }) {
  const ranges = series.map(({ label, y }) => {
    const known = y.filter((value) => value != null);
    return known.length ? `${label} from ${format(Math.min(...known))} to ${format(Math.max(...known))}` : label;
  });
  return `${title}: ${ranges.join("; ")}. The arrow keys read out each point.`;
}

/**
 * Each of `series` is {label, x, y, color}, and may be `dashed`, `filled`, `broad` or `unlisted` in the legend.
 * Charts of one `group` share a cursor. The legend reads out the values at x = `rest` while there is none.
 */
export function Chart(given) {
  const props = { format: number, xFormat: seconds, ...given };
  const { title, unit, series, format, xFormat, rest, onPick, empty } = props;
  const [cursor, setCursor] = useState(null);
  const element = useRef(null);
  const plot = useRef(null);
  const latest = useRef(null);
  latest.current = props;

  const data = series.length ? uPlot.join(series.map(({ x, y }) => [x, y])) : [[]];
  const shape = JSON.stringify(series.map(({ x, y, ...style }) => style));

  useLayoutEffect(() => {
    const made = (plot.current = new uPlot(options(element.current, latest, setCursor), data, element.current));
    const redraw = () => made.redraw(false, true);
    const resizes = new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width) made.setSize({ width: contentRect.width, height: made.height });
    });
    const themes = new MutationObserver(redraw);
    resizes.observe(element.current);
    themes.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    DARK.addEventListener("change", redraw);
    return () => {
      resizes.disconnect();
      themes.disconnect();
      DARK.removeEventListener("change", redraw);
      made.destroy();
    };
  }, [shape]);
  useLayoutEffect(
    () => plot.current.setData(data),
    series.map(({ y }) => y),
  );

  const index = cursor ?? data[0].indexOf(rest);
  const x = data[0][index];

  function onKeyDown(event) {
    const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter" && x != null) onPick?.(x);
    if (to === undefined) return;
    event.preventDefault();
    const target = data[0][Math.max(0, Math.min(data[0].length - 1, to))];
    plot.current.setCursor({ left: plot.current.valToPos(target, "x"), top: 0 });
  }

  return html`
    <figure class="chart">
      <figcaption>
        <h3>${title} <span class="unit">${unit}</span></h3>
        ${cursor != null && html`<span class="unit">at ${xFormat(x)}</span>`}
      </figcaption>
      <div class="canvas ${empty ? "blank" : ""}">
        <div
          ref=${element}
          class=${onPick ? "pickable" : ""}
          role="img"
          tabindex="0"
          aria-label=${describe(props)}
          onKeyDown=${onKeyDown}
          onBlur=${() => plot.current.setCursor({ left: -10, top: -10 })}
          onClickCapture=${() => cursor != null && onPick?.(x)}
        ></div>
        ${empty && html`<p class="empty">${empty}</p>`}
      </div>
      <ul class="legend" aria-live=${document.activeElement === element.current ? "polite" : "off"}>
        ${series.map(
          ({ label, color, dashed, unlisted }, at) =>
            !unlisted &&
            html`
              <li>
                <${Swatch} color=${color} kind=${dashed ? "dashed" : "line"} />${label}
                ${data[at + 1][index] != null && html`<b>${format(data[at + 1][index])}</b>`}
              </li>
            `,
        )}
      </ul>
    </figure>
  `;
}
