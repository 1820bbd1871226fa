// The page is drawn from two things: the view that the operator chose, and what retinad last said of it.

import { askAnew, follow } from "./connection.js";
import { $, assign, pairs, reconcile, spell, whole, write } from "./dom.js";
import { Panel } from "./panel.js";
import { noteListVersion } from "./scan-list.js";
import { showRoutes, showStatus, showTrouble } from "./status.js";
import { showTrends } from "./trends.js";
import { change, listeners, resetLook, view } from "./view.js";

const PANEL_IDS = { left: "raw", right: "restored", difference: "removed", overview: "overview" };
const panels = Object.entries(PANEL_IDS).map(([part, id]) => new Panel(part, id, goToFrame));
let scan, frame, isConnected = false; // `scan` is undefined until retinad has answered, and null if there is none

const place = () => JSON.stringify([view.scan, view.route]);
let shownPlace = place();

function goToFrame(index) {
  if (scan?.name && Number.isInteger(index) && index >= 0) change({ scan: scan.name, route: undefined, frame: index }, { isStep: !view.scan });
}

function forgetScan() {
  scan = frame = undefined;
  for (const panel of panels) panel.show(null);
  showTrends({});
}

function counts() {
  const received = scan.count ? `${whole(scan.received)} of ${whole(scan.count)}` : whole(scan.received);
  const images = scan.results.filter(({ channels, is_reduced }) => channels && !is_reduced);
  const result = images.find(({ name }) => name === panels[1].shown?.image) ?? images.at(-1);
  const failed = scan.results.reduce((sum, each) => sum + (each.is_route ? each.failed : 0), 0);
  return `${received} received` + (result ? `, ${whole(result.made)} restored` : "") + (failed ? `, ${whole(failed)} failed` : "");
}

function showHeadline() {
  const isShown = Boolean(scan?.state), name = isShown ? (scan.scan ?? scan.name) : view.scan;
  const missing = isShown && scan.missing.length ? `, missing frame ${spell(scan.missing)}` : "";
  const state = !isShown || (!isConnected && scan.state !== "Finished") ? "" : scan.state;
  assign(document, { title: name ? `${name} \u00b7 retinad` : "retinad" });
  assign($("scan-state"), { textContent: state, className: state.toLowerCase() });
  write($("title"), isShown ? `${scan.modality.toUpperCase()} \u00b7 ${name}${missing}  ${pairs(scan.labels)}`.trim() : (name ?? ""));
  write($("counts"), isShown ? counts() : scan ? `Cannot show it: ${scan.error}` : scan === null ? "Waiting for the first frame" : "Waiting for retinad");
}

function showControls() {
  const index = String(view.frame ?? frame?.index ?? 0), last = String(Math.max((scan?.length ?? 1) - 1, 0));
  assign($("frame"), { max: last, value: index });
  assign($("frame-number"), { max: last, ...(document.activeElement === $("frame-number") ? {} : { value: index }) });
  for (const id of ["zoom", "contrast", "brightness"]) assign($(id), { value: String(view[id] ?? $(id).defaultValue) });
  assign($("marks"), { checked: view.marks !== 0 });
  $("marks-label").hidden = !panels.some(({ shown }) => shown?.cones?.count);
  $("controls").hidden = $("panels").hidden = scan === null;
  $("empty").hidden = scan !== null;
  const tables = (scan?.results ?? []).flatMap((result) => result.tables.map((table) => ({ scan: scan.name, result: result.name, table })));
  reconcile($("tables"), "a", tables, (each) => JSON.stringify(each), (link, each) => {
    write(link, `${each.table}.csv`);
    if (!link.href) assign(link, { href: `api/table?${new URLSearchParams(each)}`, download: `${Object.values(each).join("_")}.csv`, title: `Download the table of ${each.result}` });
  });
}

function render() {
  const shown = panels.filter((panel) => panel.shown);
  assign($("panels"), { className: `of-${shown.length}${panels[0].shown?.aspect > 1.4 ? " wide" : ""}` });
  showHeadline();
  showControls();
  showRoutes(scan?.modality ?? view.route);
  if (scan?.state) for (const panel of shown) panel.describe(scan, frame);
}

function update(name, parts) {
  if (name !== (scan?.name ?? null) || parts.scan?.error) forgetScan();
  ({ scan = scan, frame = frame } = parts);
  for (const panel of panels) if (panel.part in parts) panel.show(parts[panel.part]);
  if (parts.trends) showTrends(parts.trends);
  if (parts.status) {
    showStatus(parts.status);
    noteListVersion(parts.status.list_version);
  }
  isConnected = $("sign-in").hidden = true;
  render();
  if (!view.scan && !view.route && scan?.modality) {
    shownPlace = JSON.stringify([undefined, scan.modality]);
    change({ route: scan.modality }); // from now on it never jumps
  }
}

function trouble(status, text) {
  isConnected = false;
  $("sign-in").hidden = status !== 401;
  noteListVersion(null);
  if (status === 401) forgetScan();
  if (status === 401) showTrouble("Needs the token", []);
  else if (status) showTrouble("Refused", [text]);
  else showTrouble("No connection", ["retinad does not answer, so frames may not be recorded"]);
  render();
}

listeners.push(() => {
  if (place() !== shownPlace && !(view.scan && view.scan === scan?.name)) forgetScan();
  shownPlace = place();
  render();
});
$("frame").oninput = () => goToFrame($("frame").valueAsNumber);
$("frame-number").oninput = () => goToFrame($("frame-number").valueAsNumber);
for (const id of ["zoom", "contrast", "brightness"]) $(id).oninput = () => change({ [id]: $(id).valueAsNumber });
$("marks").oninput = () => change({ marks: $("marks").checked ? undefined : 0 });
$("reset").onclick = resetLook;
$("controls").onsubmit = (event) => event.preventDefault();
$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const response = await fetch("api/token", { method: "POST", body: $("token").value }).catch(() => null);
  write($("token-note"), response?.ok ? "This page needs the token." : response ? "That is not the token." : "retinad does not answer.");
  if (response?.ok) $("token").value = "";
  askAnew();
};
render();
follow(update, trouble);
