// The eye's trace, the focus and the share of frames kept.

import { $, whole, write } from "./dom.js";

// Points without a number leave a gap. The last one gets a dot.
function plot(figure, points, toCanvas) {
  const canvas = figure.querySelector("canvas"), context = canvas.getContext("2d");
  Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
  Object.assign(context, { strokeStyle: "#5fd3a0", fillStyle: "#e3e8ee", lineWidth: 1.5 * devicePixelRatio });
  let last = null, isJoined = false;
  for (const point of points) {
    if (!point.includes(null)) context[isJoined ? "lineTo" : "moveTo"](...(last = toCanvas(...point, canvas)));
    isJoined = !point.includes(null);
  }
  context.stroke();
  if (last) context.fillRect(last[0] - 2.5, last[1] - 2.5, 5, 5);
}

function range(values) {
  const known = values.filter((value) => value !== null);
  return [Math.min(...known), Math.max(...known)];
}

export function showTrends({ eye_x = [], eye_y = [], sharpness = [], frames_kept = [] }) {
  $("trace").hidden = !eye_x.length;
  $("focus").hidden = !sharpness.length;
  write($("kept"), frames_kept.length ? `${whole(100 * frames_kept.at(-1))}% of frames kept` : "");
  if (eye_x.length) {
    const [[left, right], [top, bottom]] = [range(eye_x), range(eye_y)], side = Math.max(right - left, bottom - top, 1);
    write($("trace").querySelector("figcaption"), `Eye, within ${whole(side)} px`);
    plot($("trace"), eye_x.map((x, place) => [x, eye_y[place] ?? null]), (x, y, { width, height }) =>
      [width / 2 + (0.9 * height * (x - (left + right) / 2)) / side, height / 2 + (0.9 * height * (y - (top + bottom) / 2)) / side]);
  }
  if (sharpness.length) {
    const highest = range(sharpness)[1] || 1, steps = Math.max(sharpness.length - 1, 1);
    plot($("focus"), sharpness.map((value, place) => [place, value]), (place, value, { width, height }) =>
      [3 + ((width - 6) * place) / steps, height * (0.97 - (0.9 * value) / highest)]);
  }
}
