// The daemon as a whole: its state, rates, problems, routes and sources.

import { $, assign, duration, reconcile, showLines, whole, write } from "./dom.js";
import { open, view } from "./view.js";

const RATE_S = 3.5, DISK_S = 30;
let history = [];

function perSecond(name, seconds) {
  const last = history.at(-1), first = history.find(({ time }) => time >= last.time - seconds);
  return ((last.totals[name] ?? 0) - (first.totals[name] ?? 0)) / (last.time - first.time || 1);
}

function showState(text, isBad, problems) {
  write($("state"), text);
  $("state").className = $("problems").className = isBad ? "bad" : "";
  showLines($("problems"), "li", problems);
}

function showSources(sources) {
  showLines($("sources"), "li", sources.map(({ folder, socket, address, binds, modality }) =>
    (folder ? `files saved in ${folder}` : `a ZeroMQ ${socket} socket that ${binds ? "listens at" : "connects to"} ${address}`) + `, as ${modality}`));
  const router = sources.find(({ socket, binds }) => socket === "router" && binds);
  $("try").hidden = !router;
  const address = router?.address.replace(/\/\/(\*|0\.0\.0\.0):/, `//${location.hostname}:`);
  write($("send-line"), `retinad send --simulate ${view.route === "ao" ? "ao" : "oct"} --to ${address}`);
}

export function showRoutes(modality) {
  const routes = history.at(-1)?.routes;
  if (!routes) return;
  reconcile($("routes"), "button", routes, (route) => route.modality, (button, route) => {
    write(button, `Live ${route.modality.toUpperCase()}`);
    assign(button, { ariaPressed: String(!view.scan && view.route === route.modality), className: route.is_receiving ? "receiving" : "" });
    button.onclick = () => open({ route: route.modality });
  });
  const route = routes.find((each) => each.modality === modality) ?? routes[0];
  write($("device"), route.devices.join(", ").toUpperCase() || "-");
  write($("processor"), !route.steps.length ? "record only" : route.steps.length > 1 ? `${route.steps.length} steps` : route.steps[0]);
}

export function showStatus(status) {
  history = [...history.filter(({ time }) => time < status.time && time > status.time - DISK_S), status];
  const free = status.totals.disk_free_bytes, filling = -perSecond("disk_free_bytes", DISK_S);
  const size = free < 1e9 ? `${whole(free / 1e6)} MB` : `${whole(free / 1e9)} GB`;
  const isFilling = filling > 0 && perSecond("frames_received_total", DISK_S) > 0;
  showState(status.ok ? "Ready" : "Not recording", !status.ok, status.problems);
  write($("received-rate"), whole(Math.max(0, perSecond("frames_received_total", RATE_S))));
  write($("restored-rate"), whole(Math.max(0, perSecond("frames_restored_total", RATE_S))));
  write($("backlog"), whole(status.totals.backlog_frames));
  write($("disk"), isFilling ? duration(free / filling) : size);
  write($("disk-note"), isFilling ? `disk left, ${size}` : "disk free");
  showSources(status.sources);
}

export function showTrouble(state, problems) {
  history = [];
  showState(state, true, problems);
  for (const id of ["received-rate", "restored-rate", "backlog", "disk"]) write($(id), "-");
  for (const button of $("routes").children) button.className = "";
}
