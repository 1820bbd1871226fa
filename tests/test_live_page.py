"""The live page, in a real Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import Sender, frames

import retinad

TOKEN = "a token/of 16 chars"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 1500, "height": 850}, bypass_csp=False) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def shown(page, panel):
    script = "(c) => [c.height, c.width, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    rows, columns, data = page.locator(f"#{panel} canvas").evaluate(script)
    return np.reshape(data, (rows, columns, 4))[..., 0]


def follows(picture, frame):
    """Whether a panel is this frame, under some grey scale."""
    unclipped = (picture > 0) & (picture < 255)
    return np.corrcoef(picture[unclipped], frame[unclipped])[0, 1] > 0.999


def test_it_follows_the_rig_and_past_scans_can_be_scrubbed(make_daemon, page):
    daemon, old, new = make_daemon(oct='processor = "toy"\ngain = 0.07').start(), frames(9, 1), frames(6, 2)
    name = "<img src=x onerror=alert(1)>"
    page.goto(f"http://127.0.0.1:{daemon.http_port}/")
    expect(page.locator("#counts")).to_have_text("Waiting for the first frame")
    with Sender(daemon.address) as sender:
        sender.send_scan(old, name, [0, 1, 2, 3, 5, 6, 7, 8], count=9)
        expect(page.locator("#counts")).to_have_text("8 of 9 received, 8 restored")
        expect(page.locator("#title")).to_contain_text(f"{name}, missing frame 4")
        sender.send_scan(new, "newest", count=6)
        sender.ask(dtype="uint8")
    expect(page.locator("#counts")).to_have_text("6 of 6 received, 6 restored")
    expect(page.locator("#problems")).to_contain_text("refused a message")
    expect(page.locator("#device")).to_have_text("CPU")

    page.locator("#scans button", has_text=name).click()
    expect(page.locator("#raw p")).to_have_text("Frame 4 is missing")
    page.locator("#frame").fill("7")
    expect(page.locator("#frame-number")).to_have_text("7")
    restored = daemon.scans(name)[0].restored[7]
    assert follows(shown(page, "raw"), old[7]) and follows(shown(page, "restored"), restored)
    assert follows(shown(page, "removed"), old[7] - restored)
    spread = shown(page, "restored").std()
    page.locator("#contrast").fill("-1")
    assert shown(page, "restored").std() == pytest.approx(spread / 2, rel=0.05)
    width = page.locator("#raw canvas").bounding_box()["width"]
    page.locator("#zoom").fill("3")
    assert page.locator("#restored canvas").bounding_box()["width"] == pytest.approx(3 * width, rel=0.01)
    assert page.locator("img").count() == 0

    daemon.output.rename(daemon.folder / "away")
    expect(page.locator("#state")).to_have_text("Not recording")
    daemon.stop()
    expect(page.locator("#state")).to_have_text("No connection")


def test_other_web_sites_cannot_read_it(make_daemon):
    daemon = make_daemon().start()
    for path in ("/", "/api/status", "/api/scans"):
        assert daemon.get(path, {"Host": f"rebound.example:{daemon.http_port}"})[0] == 403
        assert daemon.get(path, {"Host": f"localhost:{daemon.http_port}"})[0] == 200
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(frames(1), count=1)
    scan = daemon.finished()[0].path
    shutil.copytree(scan, daemon.folder / "outside")
    assert daemon.get(f"/api/frame?scan={scan.name}&image=raw&index=0")[0] == 200
    for query in ("scan=../outside&image=raw", f"scan={scan.name}&image=../../outside/raw", "scan=..&image=raw"):
        assert daemon.get(f"/api/frame?{query}&index=0")[0] == 404


def test_a_token_guards_all_but_metrics_and_health(make_daemon, page):
    daemon = make_daemon()
    config = daemon.folder / "config.toml"
    config.write_text(config.read_text().replace("[http]", f'[http]\ntoken = "{TOKEN}"'))
    daemon.start()
    statuses = {path: daemon.get(path)[0] for path in ("/metrics", "/healthz", "/", "/api/scans", "/?token=wrong")}
    assert list(statuses.values()) == [200, 200, 401, 401, 401]
    assert daemon.get("/api/scans", {"Authorization": f"Bearer {TOKEN}"}) == (200, "[]")
    page.goto(f"http://127.0.0.1:{daemon.http_port}/?token={TOKEN}")
    expect(page.locator("#state")).to_have_text("Ready")


def test_beyond_loopback_a_token_is_made_up(make_daemon):
    daemon = make_daemon()
    config = daemon.folder / "config.toml"
    config.write_text(config.read_text().replace('listen = "127.0.0.1', 'listen = "0.0.0.0'))
    daemon.start().wait_for(lambda: "?token=" in daemon.said())
    token = daemon.said().partition("?token=")[2].split()[0]
    assert (daemon.get("/")[0], daemon.get(f"/?token={token}")[0]) == (401, 200)
