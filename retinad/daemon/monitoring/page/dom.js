// Users' text only ever goes into textContent. An element that has not changed is left alone, with its focus.

export const $ = (id) => document.getElementById(id);
export const whole = (number) => Math.round(number).toLocaleString("en");
export const spell = (ranges) =>
  ranges.slice(0, 4).map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ") + (ranges.length > 4 ? ", ..." : "");
export const pairs = (values) =>
  Object.entries(values).map(([key, value]) => `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`).join("  ");

export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function assign(element, properties) {
  for (const [key, value] of Object.entries(properties)) if (element[key] !== value) element[key] = value;
}

export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${whole(seconds)} s`;
  if (seconds < 5400) return `${whole(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
}

// Make the children match the items, keeping the element of each key that stays.
export function reconcile(parent, tag, items, keyOf, update) {
  const keys = items.map(keyOf), wanted = new Set(keys);
  for (const child of [...parent.children]) if (!wanted.has(child.key)) child.remove();
  const kept = new Map([...parent.children].map((child) => [child.key, child]));
  let next = parent.firstElementChild;
  items.forEach((item, place) => {
    const child = kept.get(keys[place]) ?? Object.assign(document.createElement(tag), { key: keys[place] });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, item);
  });
}

export function showLines(parent, tag, lines) {
  reconcile(parent, tag, lines, (_, place) => place, write);
}
