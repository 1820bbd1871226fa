"""The live page, in a Chromium on the same cores.

python benchmarks/page.py [TRIAL...]
"""

import shutil
import threading
import time
from contextlib import contextmanager

import numpy as np
from harness import AO_CHAIN, RECORD_ONLY, ao_frames, b_scans, cycled, daemon_with, run_chosen, scratch, seconds, send
from playwright.sync_api import sync_playwright

import retinad
from retinad.daemon.local import LocalDaemon
from retinad.store.layout import scan_folders

FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
NOTE_PICTURES = """() => {
  window.drawn = {};
  const about = document.querySelector("#raw .about");
  new MutationObserver(() => {
    const frame = about.textContent.split(" ")[1];
    requestAnimationFrame(() => (drawn[frame] ??= Date.now() / 1000));
  }).observe(about, { childList: true });
}"""


@contextmanager
def browser_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser.new_page(viewport={"width": 1600, "height": 900})


def watch(frames, modality, config, megabits=None, duration_s=10, rate=30):
    """Pictures of raw frames a second, and the time from a frame's arrival to the screen's next refresh."""
    with daemon_with(config) as daemon, browser_page() as page:
        page.goto(f"http://127.0.0.1:{daemon.http_port}/?route={modality}")
        if megabits:
            link = {"offline": False, "latency": 10, "uploadThroughput": 1e6, "downloadThroughput": megabits * 1e6 / 8}
            page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", link)
        page.evaluate(NOTE_PICTURES)
        rig = threading.Thread(
            target=send, args=(daemon, cycled(frames, rate * duration_s)), kwargs={"rate": rate, "modality": modality}
        )
        rig.start()
        rig.join()
        log = retinad.open_scan(next(scan_folders(daemon.output))).frame_log()
        delays = [
            at - log[int(index)]["arrived"] for index, at in page.evaluate("() => drawn").items() if index.isdecimal()
        ]
    median, slow = 1000 * np.percentile(delays, [50, 95])
    return f"{len(delays) / duration_s:.1f} pictures a second, {median:.0f} ms old, and 95% within {slow:.0f} ms"


def video():
    return watch(ao_frames(24), "ao", AO_CHAIN)


def video_deblurred_frame_by_frame():
    return watch(ao_frames(24), "ao", "")


def slow_link():
    trials = {"AO": (ao_frames(24), "ao", AO_CHAIN), "OCT": (b_scans(50), "oct", "")}
    return "; ".join(f"{name} at 20 Mbit/s: {watch(*trial, megabits=20)}" for name, trial in trials.items())


def recording():
    frames, count, rates = b_scans(16, (1024, 512)), 1500, {False: [], True: []}
    with daemon_with(RECORD_ONLY) as daemon, browser_page() as page:
        for is_open in (False, True, True, False) * 6:
            send(daemon, frames)  # an ordinary volume to show, so that the disk is at rest when the burst begins
            page.goto(f"http://127.0.0.1:{daemon.http_port}/?route=oct" if is_open else "about:blank")
            time.sleep(1.5)
            rates[is_open].append(count / seconds(lambda: send(daemon, cycled(frames, count))))
            for folder in list(scan_folders(daemon.output))[:-1]:
                shutil.rmtree(folder)
    closed, opened = np.mean(rates[False]), np.mean(rates[True])
    return f"{closed:.0f} frames a second; {opened:.0f} with the page open, {1 - opened / closed:.1%} less"


def search():
    with scratch() as folder:
        with LocalDaemon(folder, RECORD_ONLY) as daemon:
            send(daemon, b_scans(1, (32, 32)), labels={"subject": "S01"})
        (scan,) = scan_folders(daemon.output)
        for number in range(9999):
            shutil.copytree(scan, scan.with_name(f"{scan.name}-{number}"))
        with daemon:
            words = "none", "s01", "-77", "none"
            first, *times = (seconds(lambda word=word: daemon.get(f"/api/scans?q={word}")) for word in words)
    return f"among 10,000 scans, a search takes {1000 * max(times):.0f} ms at most; {first:.1f} s if all are new to it"


if __name__ == "__main__":
    run_chosen([video, video_deblurred_frame_by_frame, slow_link, recording, search], __doc__)
