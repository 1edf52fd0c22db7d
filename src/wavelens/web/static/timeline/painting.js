// Draws a timeline on its canvas.

import { moment } from "../format.js";
import { colour } from "../theme.js";
import { PATH_TABLE } from "./layout.js";

/** @import { Timeline } from "./timeline.js" */
/** @import { Row } from "./layout.js" */

const RULER_PX = 26;
// A launch with more work than this gets one arrow, and its work is underlined.
const MOST_ARROWS = 6;
const TICK_PX = 110;
const LABEL_FROM_PX = 36;
const LABEL_HEIGHT_PX = 16;
// A crowd is as tall as it is busy, but never so short that it is missed.
const LEAST_FILL = 0.2;

/** @param {Timeline} timeline */
export function paint(timeline) {
  const { canvas, layout, scroller } = timeline;
  const [width, height, ratio] = [timeline.width, canvas.clientHeight, devicePixelRatio];
  canvas.style.width = `${width}px`;
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(ratio, ratio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textRendering = "optimizeSpeed";
  pen.textBaseline = "middle";
  paintRuler(pen, timeline, height);
  paintWhereabouts(pen, timeline);
  pen.beginPath();
  pen.rect(0, RULER_PX, width, height);
  pen.clip();
  pen.translate(0, RULER_PX - scroller.scrollTop);
  for (const band of layout.bands) {
    pen.fillStyle = colour(band.isGroup ? "sunken" : "grid");
    if (band.isGroup) pen.fillRect(0, band.top, width, band.height);
    else pen.fillRect(0, band.top + band.height - 1, width, 1);
  }
  for (const row of timeline.rowsDrawn()) paintRow(pen, timeline, row);
  paintSelection(pen, timeline);
  paintEvent(pen, timeline);
}

/** @param {CanvasRenderingContext2D} pen @param {Timeline} timeline @param {number} height */
function paintRuler(pen, timeline, height) {
  const [from, to] = timeline.range;
  const least = Math.max(1, ((to - from) * TICK_PX) / timeline.width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  for (let time = Math.ceil(from / step) * step; time < to; time += step) {
    const x = Math.round(timeline.xOf(time));
    pen.fillStyle = colour("grid");
    pen.fillRect(x, 7, 1, height);
    pen.fillStyle = colour("soft");
    const label = moment(time, step, timeline.unit);
    if (x + 5 + pen.measureText(label).width < timeline.width) pen.fillText(label, x + 5, RULER_PX / 2 + 1);
  }
}

/**
 * Along the ruler's top, the part of the capture that is in view.
 * @param {CanvasRenderingContext2D} pen
 * @param {Timeline} timeline
 */
function paintWhereabouts(pen, { whole, range, width }) {
  const [left, right] = range.map((time) => (width * (time - whole[0])) / (whole[1] - whole[0]));
  pen.fillStyle = colour("accent");
  if (right - left < width - 1) pen.fillRect(left - 2, 0, right - left + 4, 3);
}

/** @param {CanvasRenderingContext2D} pen @param {Timeline} timeline @param {Row} row */
function paintRow(pen, timeline, { number, top, height }) {
  const snapped = (/** @type {number} */ time) => Math.round(timeline.xOf(time) * devicePixelRatio) / devicePixelRatio;
  for (const mark of timeline.marks.get(number) ?? []) {
    const [left, right] = [Math.max(0, snapped(mark.start)), Math.min(timeline.width, snapped(mark.end))];
    if (right < left) continue;
    const width = Math.max(1, right - left);
    const tall = Math.round((height - 1) * Math.max(LEAST_FILL, mark.fill));
    pen.globalAlpha = mark.isFound ? 1 : 0.18;
    pen.fillStyle = colour(mark.tint);
    pen.fillRect(left, top + height - 1 - tall, mark.count === 1 && width > 3 ? width - 1 : width, tall);
    if (mark.count > 1 || width < LABEL_FROM_PX || height < LABEL_HEIGHT_PX) continue;
    pen.fillStyle = colour(mark.isFound ? "event-ink" : "ink");
    pen.fillText(fitted(pen, mark.name, width - 9), left + 4, top + height / 2);
  }
  pen.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} pen @param {string} text @param {number} room */
function fitted(pen, text, room) {
  const needed = pen.measureText(text).width;
  if (needed <= room) return text;
  let length = Math.floor((text.length * room) / needed);
  while (length > 0 && pen.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return length > 1 ? `${text.slice(0, length)}…` : "";
}

/** @param {CanvasRenderingContext2D} pen @param {Timeline} timeline */
function paintSelection(pen, timeline) {
  const { selection, layout } = timeline;
  if (!selection) return;
  const lanes = layout.lanesFrom(selection.rows);
  const rows = layout.bands.filter(
    (band) =>
      (!band.isGroup || layout.folded.has(band.lanes[0].group)) && band.lanes.some((lane) => lanes.includes(lane)),
  );
  if (!rows.length) return;
  const [left, right] = selection.range.map((time) => clamped(timeline, time));
  const [top, last] = [rows[0].top, rows[rows.length - 1]];
  pen.fillStyle = pen.strokeStyle = colour("accent");
  pen.strokeRect(left, top + 0.5, right - left, last.top + last.height - top - 1);
  pen.globalAlpha = 0.14;
  pen.fillRect(left, top, right - left, last.top + last.height - top);
  pen.globalAlpha = 1;
}

/**
 * A canvas loses precision far outside itself.
 * @param {Timeline} timeline
 * @param {number} time
 */
const clamped = (timeline, time) => Math.max(-4000, Math.min(timeline.width + 4000, timeline.xOf(time)));

/**
 * The chosen event, with an arrow from each launch to its work.
 * @param {CanvasRenderingContext2D} pen
 * @param {Timeline} timeline
 */
function paintEvent(pen, timeline) {
  const { event, layout } = timeline;
  const outlined = (/** @type {Json} */ each, /** @type {number} */ lineWidth) => {
    const row = layout.byNumber.get(each.row);
    if (!row) return undefined;
    const [left, right] = [clamped(timeline, each.start), clamped(timeline, each.end)];
    pen.lineWidth = lineWidth;
    pen.strokeRect(left, row.top, Math.max(1, right - left), row.height - 1);
    return { left, right, y: row.top + row.height / 2 };
  };
  pen.fillStyle = pen.strokeStyle = colour("ink");
  const own = event && outlined(event, 2);
  const isGraph = own && event.links.length > MOST_ARROWS;
  for (const link of isGraph ? event.links : []) {
    const [row, left] = [layout.byNumber.get(link.row), clamped(timeline, link.start)];
    if (row) pen.fillRect(left, row.top + row.height - 2, Math.max(1, clamped(timeline, link.end) - left), 2);
  }
  for (const link of own ? event.links.slice(0, isGraph ? 1 : MOST_ARROWS) : []) {
    const other = outlined(link, 1);
    if (!other || event.table === PATH_TABLE) continue;
    const [launch, work] = event.table === "host_calls" ? [own, other] : [other, own];
    const bend = Math.max(30, Math.min(120, Math.abs(work.left - launch.right) / 2));
    pen.lineWidth = 1.25;
    pen.beginPath();
    pen.moveTo(launch.right, launch.y);
    pen.bezierCurveTo(launch.right + bend, launch.y, work.left - bend, work.y, work.left - 5, work.y);
    pen.stroke();
    pen.fill(new Path2D(`M${work.left} ${work.y}l-7 -4v8z`));
  }
}
