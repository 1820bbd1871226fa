// One picture with its caption, and the hands that move it. Panels of the same kind share a camera.

import { $, assign, duration, pairs, reconcile, whole, write } from "./dom.js";
import { change, view } from "./view.js";

export const MOST_ZOOM = 24;
const COLOUR = -1, KEY_STEP = 0.15, CLICK_PX = 5;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export class Panel {
  constructor(part, id, goToFrame) {
    this.part = part;
    this.figure = Object.assign($("panel").content.firstElementChild.cloneNode(true), { id });
    const find = (selector) => this.figure.querySelector(selector);
    Object.assign(this, { find, goToFrame, window: find(".window"), picture: find(".picture"), marks: find(".marks"), pointers: new Map() });
    $("panels").append(this.figure);
    for (const [kind, key] of [["image", part], ["channel", `${part}_channel`]]) {
      find(`.${kind}`).ariaLabel = `${kind === "image" ? "Image" : "Channel"} on the ${part}`;
      find(`.${kind}`).oninput = ({ target }) => change({ [key]: kind === "image" ? target.value : Number(target.value) });
    }
    find("button").onclick = () => this.save();
    new ResizeObserver(() => this.place()).observe(this.window);
    this.listen();
  }

  // `shown` is what came with the picture, and nothing else is ever said of it.
  show(shown) {
    this.shown = shown && { ...shown, receivedAt: performance.now() };
    this.figure.hidden = !shown;
    this.picture.hidden = !shown?.bitmap;
    if (shown?.bitmap) {
      assign(this.picture, { width: shown.bitmap.width, height: shown.bitmap.height });
      this.picture.getContext("2d", { alpha: false }).drawImage(shown.bitmap, 0, 0);
      shown.bitmap.close();
    }
    write(this.find(".message"), shown?.message ?? "");
    this.find("button").disabled = !shown?.bitmap;
  }

  describe(scan, frame) {
    const { shown } = this;
    Object.assign(this, { scan, frame });
    if (!shown) return;
    const images = [scan.raw, ...scan.results.filter(({ channels }) => channels)], image = images.find(({ name }) => name === shown.image);
    const title = shown.en_face ? "En face" : this.part === "difference" ? (shown.image.startsWith("raw ") ? "Removed" : "Difference")
      : shown.is_preview ? "So far" : shown.is_whole ? "Whole scan" : shown.image === "raw" ? "Raw" : "Restored";
    const canChoose = ["left", "right"].includes(this.part), channels = (image?.channels ?? []).map((name, number) => [number, name]);
    write(this.find("strong"), title);
    assign(this.window, { ariaLabel: `${title} picture. The arrow keys pan it, and plus and minus zoom` });
    assign(this.find("button"), { ariaLabel: `Save the ${title} picture` });
    this.offer(".image", canChoose ? images.map(({ name }) => [name, name]) : [], shown.image);
    this.offer(".channel", canChoose ? [...channels, ...(channels.length === 3 ? [[COLOUR, "Colour"]] : [])] : [], shown.channel);
    write(this.find(".about"), this.words(canChoose).join(" \u00b7 "));
    write(this.find(".settings"), image?.processor && !shown.en_face ? `${image.processor}  ${pairs(image.settings)}` : "");
    this.place();
  }

  words(canChoose) {
    const { shown, frame } = this, { cones } = shown, words = canChoose || shown.en_face ? [] : [shown.image];
    if ("frame" in shown) words.push(`frame ${shown.frame}`);
    const behind = frame.index - shown.frame - (this.scan.repeats - 1);
    if (frame.follows && behind > 0 && this.part !== "difference") words.push(`${whole(behind)} behind`);
    if (frame.follows && shown.age_s != null) words.push(`${duration(shown.age_s + (performance.now() - shown.receivedAt) / 1000)} old`);
    if (cones) words.push(cones.count ? `${whole(cones.count)} cones` : `no cones: ${cones.reason}`);
    if (cones?.bound_density_per_mm2) words.push(`${whole(cones.bound_density_per_mm2)} /mm\u00b2`);
    else if (cones?.bound_density_per_px2) words.push(`${whole(1e6 * cones.bound_density_per_px2)} a megapixel`);
    return words;
  }

  offer(selector, choices, chosen) {
    const select = this.find(selector);
    reconcile(select, "option", choices, ([value]) => value, (option, [value, textContent]) => assign(option, { value: String(value), textContent }));
    assign(select, { hidden: choices.length < 2, value: String(chosen) });
  }

  // The zoom, and the point of the picture that is in the middle, as shares of its sides.
  get camera() {
    const prefix = this.shown.is_whole ? "whole_" : "", zoom = clamp(view[`${prefix}zoom`] ?? 1, 1, MOST_ZOOM);
    const [x, y] = ["x", "y"].map((axis) => clamp(view[prefix + axis] ?? 0.5, 0.5 / zoom, 1 - 0.5 / zoom));
    return { prefix, zoom, x, y };
  }

  box({ zoom, x, y } = this.camera) {
    const { clientWidth, clientHeight } = this.window, { aspect, shift } = this.shown;
    const width = zoom * Math.min(clientWidth, clientHeight * aspect), height = width / aspect;
    return { width, height, left: clientWidth / 2 + (shift[0] - x) * width, top: clientHeight / 2 + (shift[1] - y) * height };
  }

  place() {
    if (!this.shown) return;
    const box = this.box(), { shape, width_um, bitmap } = this.shown, scale = this.find(".scale");
    assign(this.picture.style, Object.fromEntries(Object.entries(box).map(([key, value]) => [key, `${Math.round(value * 100) / 100}px`])));
    this.window.classList.toggle("zoomed", this.camera.zoom > 1);
    this.picture.classList.toggle("coarse", Math.min(box.width / shape[1], box.height / shape[0]) > 3);
    scale.hidden = !width_um || !bitmap || !box.width;
    if (!scale.hidden) {
      const most = (width_um * this.window.clientWidth) / box.width / 4, decade = 10 ** Math.floor(Math.log10(most));
      const length = decade * [5, 2, 1].find((factor) => factor * decade <= most * 1.0001);
      assign(scale.style, { width: `${Math.round((length / width_um) * box.width)}px` });
      write(scale, length >= 1000 ? `${length / 1000} mm` : `${Number(length.toPrecision(1))} \u00b5m`);
    }
    this.mark(box);
  }

  mark({ left, top, width, height }) {
    const { cones, en_face, shape } = this.shown, hasCones = Boolean(cones?.points.length) && view.marks !== 0;
    const state = JSON.stringify([left, top, width, height, hasCones && this.shown.receivedAt, en_face, en_face && this.frame?.index]);
    this.marks.hidden = !hasCones && !en_face;
    if (this.marks.hidden || state === this.marked) return;
    this.marked = state;
    Object.assign(this.marks, { width: this.window.clientWidth * devicePixelRatio, height: this.window.clientHeight * devicePixelRatio });
    const context = this.marks.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.fillStyle = en_face ? "#5fd3a0b0" : "#ff5a4f";
    if (en_face && this.frame) {
      const position = Math.floor((this.frame.index - en_face.first) / this.scan.repeats);
      context.fillRect(left, top + ((position + 0.5) / en_face.positions) * height - 0.75, width, 1.5);
    }
    const size = clamp(1.5 * width / shape[1], 1.2, 7);
    for (const [x, y] of hasCones ? cones.points : []) {
      context.fillRect(left + ((x + 0.5) / shape[1]) * width - size / 2, top + ((y + 0.5) / shape[0]) * height - size / 2, size, size);
    }
  }

  // Zoom by a factor, and bring what lay under one point of the window to another.
  move(factor, from, to = from) {
    const camera = this.camera, before = this.box(camera), zoom = clamp(camera.zoom * factor, 1, MOST_ZOOM), grown = zoom / camera.zoom;
    const along = (axis, side, size) => camera[axis] + (from[axis] - side / 2) / size - (to[axis] - side / 2) / (size * grown);
    const x = along("x", this.window.clientWidth, before.width), y = along("y", this.window.clientHeight, before.height);
    const rounded = (value) => (zoom > 1 ? Number(value.toFixed(4)) : undefined), within = (value) => clamp(value, 0.5 / zoom, 1 - 0.5 / zoom);
    change({ [`${camera.prefix}zoom`]: rounded(zoom), [`${camera.prefix}x`]: rounded(within(x)), [`${camera.prefix}y`]: rounded(within(y)) });
  }

  listen() {
    const { window: area, pointers } = this;
    const at = ({ clientX, clientY }) => ({ x: clientX - area.getBoundingClientRect().left, y: clientY - area.getBoundingClientRect().top });
    const grip = () => {
      const [first, second = first] = pointers.values();
      return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, spread: Math.hypot(first.x - second.x, first.y - second.y) || 1 };
    };
    area.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.move(Math.exp(-clamp(event.deltaY * (event.deltaMode ? 33 : 1), -200, 200) / 400), at(event));
    }, { passive: false });
    area.onpointerdown = (event) => {
      area.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, at(event));
      this.travelled = pointers.size > 1 ? Infinity : 0;
    };
    area.onpointermove = (event) => {
      if (!pointers.has(event.pointerId)) return;
      const before = grip();
      pointers.set(event.pointerId, at(event));
      const after = grip();
      this.travelled += Math.hypot(after.x - before.x, after.y - before.y);
      this.move(after.spread / before.spread, before, after);
    };
    area.onpointerup = area.onpointercancel = (event) => pointers.delete(event.pointerId);
    area.addEventListener("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });
    area.onclick = (event) => {
      const { en_face } = this.shown, { top, height } = this.box(), position = Math.floor(((at(event).y - top) / height) * en_face?.positions);
      if (this.travelled < CLICK_PX && position >= 0 && position < en_face.positions) this.goToFrame(en_face.first + position * this.scan.repeats);
    };
    area.onkeydown = (event) => {
      const middle = { x: area.clientWidth / 2, y: area.clientHeight / 2 };
      const [right, down] = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key] ?? [0, 0];
      const factor = { "+": 1.4, "=": 1.4, "-": 1 / 1.4, 0: 1 / MOST_ZOOM }[event.key] ?? 1;
      if ((!right && !down && factor === 1) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.move(factor, middle, { x: middle.x * (1 + 2 * KEY_STEP * right), y: middle.y * (1 + 2 * KEY_STEP * down) });
    };
  }

  save() {
    const { shown, scan } = this, what = shown.en_face ? "en-face" : shown.image;
    const download = `${[scan.name, what, ...("frame" in shown ? [shown.frame] : [])].join("_")}.png`;
    this.picture.toBlob((blob) => {
      const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    });
  }
}
