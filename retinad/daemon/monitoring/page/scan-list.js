// The list of scans, and its search.

import { $, assign, pairs, reconcile, showLines, spell, whole, write } from "./dom.js";
import { change, listeners, open, view } from "./view.js";

const PAGE = 100;
let most = PAGE, version = null, asked = null, isAsking = false;

function showScan(button, scan) {
  const when = new Date(scan.started).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
  const frames = scan.complete ? `${whole(scan.received)} frames` : "still open";
  const missing = scan.missing.length ? `, missing ${spell(scan.missing)}` : "";
  showLines(button, "span", [scan.scan ?? "(no id)", pairs(scan.labels), when, `${scan.modality.toUpperCase()}, ${frames}${missing}`]);
  button.classList.toggle("gaps", Boolean(missing));
  button.onclick = () => open({ scan: scan.name, route: undefined });
  assign(button, { title: scan.name, ariaPressed: String(scan.name === view.scan) });
}

async function refresh() {
  const wanted = () => JSON.stringify([view.q, most, version]);
  if (isAsking || version === null) return;
  isAsking = true;
  try {
    while (asked !== wanted()) {
      const asking = wanted(), response = await fetch(`api/scans?${new URLSearchParams({ q: view.q ?? "", most: most + 1 })}`);
      const scans = await response.json();
      reconcile($("scans"), "button", scans.slice(0, most), ({ name }) => name, showScan);
      $("older").hidden = scans.length <= most;
      write($("found"), view.q && !scans.length ? "No scan matches" : "");
      asked = asking;
    }
  } catch {
    asked = null; // the next status asks again
  }
  isAsking = false;
}

// null while there is no connection, after which the list may be any other.
export function noteListVersion(latest) {
  if (latest === null) asked = null;
  version = latest;
  refresh();
}

function showChoice() {
  if (document.activeElement !== $("search")) $("search").value = view.q ?? "";
  for (const button of $("scans").children) assign(button, { ariaPressed: String(button.key === view.scan) });
  refresh();
}

$("search").oninput = () => ((most = PAGE), change({ q: $("search").value }));
$("older").onclick = () => ((most += 4 * PAGE), refresh());
listeners.push(showChoice);
showChoice();
