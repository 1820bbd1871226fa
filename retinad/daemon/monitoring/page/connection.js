// Ask retinad what is new for the view, hand it on, and ask again.

import { listeners, question } from "./view.js";

const PATIENCE_MS = 8000, RETRY_MS = 1000;
let asked = question(), known = {}, request = new AbortController(), resume = () => {};

async function unpack(buffer) {
  let at = 4 + new DataView(buffer).getUint32(0, true);
  const answer = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, at - 4)));
  const pictures = Object.values(answer.parts).filter((part) => part?.bytes);
  await Promise.all(pictures.map(async (part) => {
    const bytes = new Uint8Array(buffer, at, part.bytes);
    at += part.bytes;
    part.bitmap = await createImageBitmap(new Blob([bytes]));
  }));
  return answer;
}

// A slow link is not a lost one, so only silence counts.
async function fetchUpdate(controller) {
  let timer;
  const heard = () => (clearTimeout(timer), (timer = setTimeout(() => controller.abort("silence"), PATIENCE_MS)));
  try {
    heard();
    const response = await fetch(`api/update?${asked}&${new URLSearchParams({ known: JSON.stringify(known) })}`, { signal: controller.signal });
    if (!response.ok) return { refusal: response.status, text: await response.text() };
    const body = new Uint8Array(Number(response.headers.get("Content-Length")));
    for (let at = 0, reader = response.body.getReader(), piece; !(piece = await reader.read()).done; at += piece.value.length) {
      body.set(piece.value, at);
      heard();
    }
    return await unpack(body.buffer);
  } finally {
    clearTimeout(timer);
  }
}

export function askAnew() {
  known = {};
  request.abort("changed");
  resume();
}

// `onUpdate` gets the scan's name and the parts that are new; `onTrouble` an HTTP status, or 0, and the server's words.
export async function follow(onUpdate, onTrouble) {
  for (;;) {
    const controller = (request = new AbortController());
    const answer = document.hidden ? null : await fetchUpdate(controller).catch(() => ({ refusal: 0 }));
    if (controller.signal.reason === "changed") continue;
    if (answer?.parts) {
      known = answer.known;
      onUpdate(known.scan, answer.parts);
      continue;
    }
    known = {};
    if (answer) onTrouble(answer.refusal, answer.text);
    await new Promise((resolve) => setTimeout((resume = resolve), RETRY_MS));
  }
}

document.addEventListener("visibilitychange", () => resume());
listeners.push(() => {
  if (asked === question()) return;
  asked = question();
  askAnew();
});
