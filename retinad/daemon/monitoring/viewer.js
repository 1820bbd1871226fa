// The three panels: raw, restored and their difference, with shared zoom and contrast.

const $ = (id) => document.getElementById(id);
const panels = $("panels");
let shown = { raw: null, restored: null };
let pan = { x: 0, y: 0 }; // as shares of a panel
let latestRequest = 0;

async function fetchFrame(scan, image, index) {
  const response = await fetch("api/frame?" + new URLSearchParams({ scan, image, index }));
  if (!response.ok) return null;
  const buffer = await response.arrayBuffer();
  const [channels, rows, columns] = new Uint32Array(buffer, 0, 3);
  return { channels, rows, columns, pixels: new Float32Array(buffer, 12) };
}

export async function show(scan, result, index) {
  const request = ++latestRequest;
  const [raw, restored] = await Promise.all([fetchFrame(scan, "raw", index), result && fetchFrame(scan, result, index)]);
  if (request !== latestRequest) return;
  const areAlike = raw && restored?.channels === raw.channels && !(restored.rows % raw.rows || restored.columns % raw.columns);
  shown = { raw, restored, removed: areAlike && difference(raw, restored) };
  $("frame-number").value = index;
  $("raw").querySelector("p").textContent = raw ? "" : `Frame ${index} is missing`;
  $("restored").querySelector("p").textContent = restored || !raw ? "" : "Not restored";
  if (raw) {
    panels.classList.toggle("wide", raw.columns > 1.4 * raw.rows);
    offerChannels(raw.channels);
  }
  paint();
}

function offerChannels(count) {
  const names = Array.from({ length: count }, (_, channel) => new Option(`Channel ${channel}`, channel));
  if (count === 3) names.unshift(new Option("Colour", "all"));
  if ($("channel").length !== names.length) $("channel").replaceChildren(...names);
  $("channel").hidden = count === 1;
}

// A restored frame may be larger; its sample N*i lies on raw sample i.
function difference(raw, restored) {
  const pixels = new Float32Array(raw.pixels.length);
  const down = restored.rows / raw.rows, across = restored.columns / raw.columns;
  for (let row = 0, at = 0; row < raw.channels * raw.rows; row++) {
    const start = Math.floor(row * down) * restored.columns;
    for (let column = 0; column < raw.columns; column++, at++) {
      pixels[at] = raw.pixels[at] - restored.pixels[start + ((column * across) | 0)];
    }
  }
  return { ...raw, pixels };
}

function percentiles(frame, ...shares) {
  const step = Math.max(1, Math.floor(frame.pixels.length / 4000)) | 1, sample = [];
  for (let at = 0; at < frame.pixels.length; at += step) if (Number.isFinite(frame.pixels[at])) sample.push(frame.pixels[at]);
  const sorted = Float32Array.from(sample).sort();
  return shares.map((share) => sorted[Math.floor(share * (sorted.length - 1))] ?? 0);
}

// Raw and restored share one grey scale, so that they can be compared. Mid-grey in the difference is zero.
function paint() {
  const gain = 2 ** $("contrast").valueAsNumber;
  const [low, high] = shown.raw ? percentiles(shown.restored || shown.raw, 0.002, 0.999) : [0, 1];
  const span = 1.15 * (high - low || 1), middle = (low + high) / 2 - $("brightness").valueAsNumber * span;
  draw("raw", middle, span / gain);
  draw("restored", middle, span / gain);
  const [most] = shown.removed ? percentiles(shown.removed, 0.99) : [1];
  draw("removed", 0, (4 * Math.abs(most) || 1) / gain);
}

function draw(name, middle, span) {
  const frame = shown[name], canvas = $(name).querySelector("canvas");
  canvas.hidden = !frame;
  if (!frame) return;
  if (canvas.width !== frame.columns || canvas.height !== frame.rows) {
    Object.assign(canvas, { width: frame.columns, height: frame.rows });
  }
  const context = canvas.getContext("2d", { alpha: false });
  const image = context.createImageData(frame.columns, frame.rows), size = frame.rows * frame.columns;
  const choice = $("channel").value, scale = 255 / span, offset = 127.5 - middle * scale;
  const [red, green, blue] = [0, 1, 2].map((colour) => size * (choice === "all" ? colour : Number(choice)));
  const { pixels } = frame, { data } = image;
  for (let at = 0; at < size; at++) {
    data[4 * at] = pixels[red + at] * scale + offset;
    data[4 * at + 1] = pixels[green + at] * scale + offset;
    data[4 * at + 2] = pixels[blue + at] * scale + offset;
    data[4 * at + 3] = 255;
  }
  context.putImageData(image, 0, 0);
}

function place() {
  const zoom = $("zoom").valueAsNumber, reach = (zoom - 1) / (2 * zoom);
  pan = { x: Math.max(-reach, Math.min(reach, pan.x)), y: Math.max(-reach, Math.min(reach, pan.y)) };
  panels.classList.toggle("zoomed", zoom >= 2);
  for (const canvas of panels.querySelectorAll("canvas")) {
    canvas.style.transform = `scale(${zoom}) translate(${100 * pan.x}%, ${100 * pan.y}%)`;
  }
}

panels.addEventListener("wheel", (event) => {
  event.preventDefault();
  $("zoom").value = $("zoom").valueAsNumber * (event.deltaY < 0 ? 1.2 : 1 / 1.2);
  place();
});
panels.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  const zoom = $("zoom").valueAsNumber, panel = $("raw");
  pan = { x: pan.x + event.movementX / panel.clientWidth / zoom, y: pan.y + event.movementY / panel.clientHeight / zoom };
  place();
});
$("zoom").addEventListener("input", place);
for (const id of ["contrast", "brightness", "channel"]) $(id).addEventListener("input", paint);
$("reset").addEventListener("click", () => {
  for (const id of ["zoom", "contrast", "brightness"]) $(id).value = $(id).defaultValue;
  place();
  paint();
});
