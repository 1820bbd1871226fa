// The view: all that the operator has chosen. The address holds it, so a reload, Back and a link work.

const TEXT = ["route", "scan", "left", "right", "q"];
const NUMBERS = ["frame", "left_channel", "right_channel", "contrast", "brightness", "marks"];
const CAMERAS = ["zoom", "x", "y", "whole_zoom", "whole_x", "whole_y"];
const OF_THE_SERVER = ["route", "scan", "frame", "left", "right", "left_channel", "right_channel", "contrast", "brightness"];
const SETTLE_MS = 200; // browsers refuse an address that changes too often

export let view = fromAddress();
export const listeners = [];
let settling;

function fromAddress() {
  const query = new URLSearchParams(location.search), read = {};
  for (const key of TEXT) if (query.get(key)) read[key] = query.get(key);
  for (const key of [...NUMBERS, ...CAMERAS]) if (query.get(key) && Number.isFinite(Number(query.get(key)))) read[key] = Number(query.get(key));
  return read;
}

function address() {
  const query = new URLSearchParams(view).toString();
  return query ? `?${query}` : location.pathname;
}

export function question() {
  return new URLSearchParams(OF_THE_SERVER.filter((key) => key in view).map((key) => [key, view[key]])).toString();
}

// Going to another scan or route is a step for Back; all else changes the present one.
export function change(changes, { isStep = false } = {}) {
  clearTimeout(settling);
  if (isStep) history.replaceState(null, "", address());
  view = Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value !== undefined && value !== ""));
  if (isStep) history.pushState(null, "", address());
  else settling = setTimeout(() => history.replaceState(null, "", address()), SETTLE_MS);
  for (const listener of listeners) listener();
}

export function open(place) {
  const cleared = Object.fromEntries(["scan", "frame", "left", "right", "left_channel", "right_channel", ...CAMERAS].map((key) => [key, undefined]));
  change({ ...cleared, ...place }, { isStep: true });
}

export function resetLook() {
  change(Object.fromEntries(["contrast", "brightness", ...CAMERAS].map((key) => [key, undefined])));
}

history.replaceState(null, "", address()); // without the token, if it came in the address
addEventListener("popstate", () => {
  clearTimeout(settling);
  view = fromAddress();
  for (const listener of listeners) listener();
});
