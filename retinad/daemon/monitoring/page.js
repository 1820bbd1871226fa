// The state of the daemon and the list of scans. Users' text only ever goes into textContent.

import { show } from "./viewer.js";

const $ = (id) => document.getElementById(id);
const POLL_MS = 1000, RATE_POLLS = 4, DISK_POLLS = 30;
const polls = [];
let scans = [];
let view = { modality: null }; // live, following one modality or all; or { scan, result } for a chosen scan
let onScreen = { key: "" };
let listedFor = null;

const ask = async (path) => (await fetch(path, { signal: AbortSignal.timeout(5000) })).json();
const whole = (number) => Math.round(number).toLocaleString("en");
const spell = (ranges) => ranges.slice(0, 4).map(([a, b]) => (a === b ? a : `${a}-${b}`)).join(", ") + (ranges.length > 4 ? ", ..." : "");

function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function button(pressed, onclick, ...children) {
  const made = Object.assign(document.createElement("button"), { onclick });
  made.setAttribute("aria-pressed", pressed);
  made.append(...children);
  return made;
}

// Rebuilding a list that has not changed would swallow a click on it.
function fill(id, children) {
  const html = children.map((child) => child.outerHTML).join("");
  if ($(id).innerHTML !== html) $(id).replaceChildren(...children);
}

function perSecond(name, count) {
  const first = polls.at(-Math.min(count, polls.length)), last = polls.at(-1);
  return (1000 * ((last.totals[name] ?? 0) - (first.totals[name] ?? 0))) / (last.time - first.time || 1);
}

function duration(seconds) {
  if (seconds < 5400) return `${whole(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
}

function showTiles(status, scan) {
  const free = status.totals.disk_free_bytes, filling = -perSecond("disk_free_bytes", DISK_POLLS);
  const size = free < 1e9 ? `${whole(free / 1e6)} MB` : `${whole(free / 1e9)} GB`;
  const isFilling = filling > 0 && perSecond("frames_received_total", DISK_POLLS) > 0;
  const route = status.routes.find(({ modality }) => modality === (scan?.modality ?? "oct"));
  write("received-rate", whole(Math.max(0, perSecond("frames_received_total", RATE_POLLS))));
  write("restored-rate", whole(Math.max(0, perSecond("frames_restored_total", RATE_POLLS))));
  write("backlog", whole(status.totals.backlog_frames));
  write("disk", isFilling ? duration(free / filling) : size);
  write("disk-note", isFilling ? `disk left, ${size}` : "disk free");
  write("device", route?.device?.toUpperCase() ?? "-");
  write("processor", route?.device ? route.processor : "record only");
}

function showState(text, mood, problems) {
  write("state", text);
  $("state").className = $("problems").className = mood;
  fill("problems", problems.map((problem) => element("li", problem)));
}

// A stored scan, in the form in which the status gives a live one.
function asLive(scan, chosen) {
  const result = scan.results.find(({ name, shown }) => (chosen ? name === chosen : shown));
  const middle = Math.floor((result?.restored && !result.complete ? result.restored : scan.shape[0]) / 2);
  return { ...scan, is_restored: Boolean(result), result: result?.name, restored: result?.restored, newest_raw: middle, length: scan.shape[0] };
}

function current(status) {
  if (view.scan) {
    const stored = scans.find(({ name }) => name === view.scan);
    return stored ? asLive(stored, view.result) : onScreen.scan;
  }
  const fits = ({ modality }) => !view.modality || modality === view.modality;
  return status.newest.find(fits) ?? (scans.some(fits) ? asLive(scans.find(fits)) : null);
}

function showScan(scan) {
  const received = scan.expected ? `${whole(scan.received)} of ${whole(scan.expected)}` : whole(scan.received);
  const missing = scan.missing.length ? `, missing frame ${spell(scan.missing)}` : "";
  write("title", `${scan.modality.toUpperCase()} \u00b7 ${scan.scan ?? scan.name}${missing}`);
  write("counts", `${received} received${scan.is_restored ? `, ${whole(scan.restored ?? 0)} restored` : ""}`);
  const newest = scan.newest_restored ?? scan.newest_raw;
  $("frame").max = Math.max(newest, scan.newest_raw, (scan.length ?? scan.received) - 1);
  if (!view.scan || onScreen.scan?.name !== scan.name) $("frame").value = newest;
  const results = view.scan ? (scan.results ?? []).filter(({ restored }) => restored !== null) : [];
  fill("result", results.map(({ name }) => new Option(name, name, name === scan.result, name === scan.result)));
  $("result").hidden = results.length < 2;
  const key = [scan.name, scan.result, $("frame").value, scan.restored].join("/");
  if (key !== onScreen.key) show(scan.name, scan.result, $("frame").valueAsNumber);
  onScreen = { key, scan };
}

function showLists(status) {
  const modalities = [null, ...new Set(status.newest.length > 1 ? status.newest.map(({ modality }) => modality).sort() : [])];
  fill("live", modalities.map((modality) => button(!view.scan && view.modality === modality, () => choose({ modality }), modality?.toUpperCase() ?? "Live")));
  fill("scans", scans.map((listed) => {
    const scan = { ...listed, ...status.newest.find(({ name }) => name === listed.name) };
    const when = new Date(scan.started).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
    const lines = [element("span", scan.scan ?? "(no id)"), element("span", when)];
    lines.push(element("span", `${scan.modality.toUpperCase()}, ${whole(scan.received)} frames`));
    if (scan.missing.length) lines.push(element("span", `missing ${spell(scan.missing)}`, "gaps"));
    return Object.assign(button(view.scan === scan.name, () => choose({ scan: scan.name }), ...lines), { title: scan.name });
  }));
}

function render() {
  const status = polls.at(-1), scan = current(status);
  const isBusy = perSecond("frames_received_total", 3) > 0;
  showState(!status.ok ? "Not recording" : isBusy ? "Recording" : "Ready", !status.ok ? "bad" : isBusy ? "" : "idle", status.problems);
  showTiles(status, scan);
  showLists(status);
  if (scan) showScan(scan);
}

async function list(before) {
  const page = await ask("api/scans" + (before ? "?" + new URLSearchParams({ before }) : ""));
  const kept = scans.filter(({ name }) => (before ? name >= before : page.length && name < page.at(-1).name));
  scans = before ? [...kept, ...page] : [...page, ...kept];
  if (before || !kept.length) $("older").hidden = page.length < 30;
}

async function choose(chosen) {
  view = chosen;
  render();
  await list();
  render();
}

async function poll() {
  try {
    if (!document.hidden) {
      const status = await ask("api/status");
      polls.push({ ...status, time: performance.now() });
      if (polls.length > DISK_POLLS) polls.shift();
      // Listing reads the disk, so it is done when a scan opens or ends, or while a chosen one is still filling.
      const chosen = status.newest.find(({ name }) => name === view.scan);
      const news = JSON.stringify([status.newest.map(({ name, complete }) => [name, complete]), !status.totals.backlog_frames && status.newest.every(({ complete }) => complete), chosen]);
      if (news !== listedFor) await list().then(() => (listedFor = news), () => {});
      render();
    }
  } catch {
    showState("No connection", "bad", ["retinad does not answer, so frames may not be recorded"]);
  }
  setTimeout(poll, POLL_MS);
}

$("frame").addEventListener("input", () => {
  if (onScreen.scan) view = { ...view, scan: onScreen.scan.name };
  render();
});
$("result").addEventListener("input", () => choose({ ...view, result: $("result").value }));
$("older").addEventListener("click", () => list(scans.at(-1).name).then(render));
poll();
