"use strict";
// A span is [start, duration, style], and for a command also the times since it was queued and submitted, in ns.
const { groups, rows, styles } = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("timeline");
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");
const [AXIS, HEADING, ROW, MAX_HEIGHT, NARROWEST_VIEW] = [26, 24, 24, 16000, 100];
const LABELS = Math.min(36 + 6.5 * rows.reduce((most, row) => Math.max(most, row.name.length), 0), 240);

let height = AXIS;
rows.forEach((row, at) => {
  row.opensGroup = row.group !== rows[at - 1]?.group;
  row.top = height + (row.opensGroup ? HEADING : 0);
  height = row.top + ROW;
});
height = Math.min(height, MAX_HEIGHT);

function padded(from, to) {
  const margin = Math.max((to - from) * 0.02, NARROWEST_VIEW);
  return [from - margin, to + margin];
}

function extent(wanted) {
  const spans = rows.flatMap(row => row.spans).filter(span => wanted(styles[span[2]]));
  if (spans.length === 0) return null;
  const from = spans.reduce((least, span) => Math.min(least, span[0]), Infinity);
  return padded(from, spans.reduce((most, span) => Math.max(most, span[0] + span[1]), 0));
}

const whole = extent(() => true) ?? [0, 1e6];
const work = extent(style => style.kind !== "call" && style.name !== "copy at creation") ?? whole;
let view = work;

const plotWidth = () => canvas.clientWidth - LABELS;
const xOf = ns => LABELS + ((ns - view[0]) / (view[1] - view[0])) * plotWidth();
const nsAt = x => view[0] + ((x - LABELS) / plotWidth()) * (view[1] - view[0]);

// With as many digits as tell apart two times that are `step` apart.
function time(ns, step = ns / 100) {
  const [unit, name] = ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${(ns / unit).toFixed(Math.max(0, Math.ceil(-Math.log10(Math.max(step, 1) / unit) - 1e-9)))} ${name}`;
}

function drawAxis(color) {
  const rough = (view[1] - view[0]) / (plotWidth() / 110);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  for (let tick = Math.max(0, Math.ceil(view[0] / step)); tick * step < view[1]; tick++) {
    const x = Math.round(xOf(tick * step));
    pen.fillStyle = color("line");
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = color("quiet");
    pen.fillText(tick === 0 ? "0" : time(tick * step, step), x + 5, AXIS / 2);
  }
}

function drawSpans(row, color) {
  let drawnTo = -Infinity;
  for (const [start, duration, number] of row.spans) {
    if (start + duration < view[0] || start > view[1]) continue;
    const left = Math.max(xOf(start), LABELS);
    const width = Math.min(xOf(start + duration), canvas.clientWidth) - left;
    if (left + width < drawnTo) continue;
    drawnTo = left + Math.max(width, 1);
    const style = styles[number];
    pen.fillStyle = color(style.details.some(([name]) => name === "error") ? "bad" : style.kind);
    pen.fillRect(left, row.top + 3, Math.max(width > 3 ? width - 1 : width, 1), ROW - 6);
    if (width > 34) {
      pen.fillStyle = "#fff";
      pen.fillText(fitted(style.name, width - 10), left + 5, row.top + ROW / 2);
    }
  }
}

function fitted(text, width) {
  const needed = pen.measureText(text).width;
  return needed <= width ? text : text.slice(0, Math.max(1, Math.floor((text.length * width) / needed) - 2)) + "…";
}

function draw() {
  const [computed, colors] = [getComputedStyle(canvas), {}];
  const color = name => (colors[name] ??= computed.getPropertyValue(`--${name}`));
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  if (plotWidth() <= 0) return;
  drawAxis(color);
  for (const row of rows) {
    if (row.opensGroup) {
      pen.fillStyle = color("panel");
      pen.fillRect(0, row.top - HEADING, canvas.clientWidth, HEADING);
      pen.fillStyle = color("text");
      pen.fillText(groups[row.group], 10, row.top - HEADING / 2);
    }
    pen.fillStyle = color("quiet");
    pen.fillText(fitted(row.name, LABELS - 24), 20, row.top + ROW / 2);
    drawSpans(row, color);
  }
}

function show([from, to]) {
  const width = Math.min(Math.max(to - from, NARROWEST_VIEW), whole[1] - whole[0]);
  from = Math.min(Math.max(from, whole[0]), whole[1] - width);
  view = [from, from + width];
  draw();
}

function zoom(factor, around = (view[0] + view[1]) / 2) {
  show(view.map(edge => around + (edge - around) * factor));
}

function spanUnder({ offsetX: x, offsetY: y }) {
  const row = rows.find(row => x >= LABELS && y >= row.top && y < row.top + ROW);
  const distance = ([start, duration]) => Math.max(xOf(start) - x, x - xOf(start + duration), 0);
  const nearest = row?.spans.reduce((best, span) => (distance(span) < distance(best) ? span : best));
  return nearest && distance(nearest) <= 3 ? nearest : null;
}

function describe([start, duration, number, queued, submitted]) {
  const { name, meaning, bytes, details } = styles[number];
  const lines = [name, `${meaning}, ${time(duration)}, from ${time(start, 1000)}`];
  if (queued !== undefined) lines.push(`queued ${time(queued)} and submitted ${time(submitted)} before that`);
  if (bytes > 0) lines.push(`${bytes.toLocaleString("en")} bytes`);
  return lines.concat(details.map(([name, value]) => `${name}: ${value}`)).join("\n");
}

canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onpointermove = event => {
  const span = event.buttons ? null : spanUnder(event);
  if (event.buttons) show(view.map(edge => edge - (nsAt(event.movementX) - nsAt(0))));
  tip.hidden = !span;
  if (!span) return;
  tip.textContent = describe(span);
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
};
canvas.ondblclick = event => {
  const span = spanUnder(event);
  show(span ? padded(span[0], span[0] + span[1]) : whole);
};
canvas.onwheel = event => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), nsAt(event.offsetX));
};
document.getElementById("whole").onclick = () => show(whole);
document.getElementById("work").onclick = () => show(work);
document.getElementById("in").onclick = () => zoom(0.5);
document.getElementById("out").onclick = () => zoom(2);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();
