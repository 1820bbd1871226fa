"""The live page, in a real Chromium."""

import json
import re
import shutil
import socket
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import Daemon, Sender, frames, steps

from retinad.simulate.oct import oct_volume

TOKEN = "a token+of/16=chars"
ODD = "<img src=x onerror=alert(1)>"

OLD = frames(9, 1, (40, 60))
VOLUME = np.stack(list(oct_volume(6, 64, 96)))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """With finished scans: one with a gap and odd names, one enlarged, and one with two channels."""
    more = '[route.large]\nprocessor = "mwnnm"\nupsample = 2\n' + steps("chain", "lab:Mean", "lab:Peaks")
    with Daemon(tmp_path_factory.mktemp("page"), oct='processor = "toy"\ngain = 0.07', more=more) as daemon:
        with Sender(daemon.address) as sender:
            sender.send_scan(OLD, ODD, [0, 1, 2, 3, 5, 6, 7, 8], count=9, labels={"subject": f"S01 {ODD}"})
            sender.ask(scan=ODD, end=True)
            sender.send_scan(VOLUME, "large", count=6, modality="large", spacing_um=[100, 4, 12])
            two = np.stack([OLD, OLD[::-1]], 1)
            sender.send_scan(two, "two", count=9, modality="chain", axes="cyx", channels=["confocal", ODD])
        daemon.finished(count=3)
        yield daemon
    assert "Traceback" not in daemon.said()


def visit(page, daemon, scan=None, **view):
    view |= {"scan": daemon.scans(scan)[0].path.name} if scan else {}
    page.goto(f"http://127.0.0.1:{daemon.http_port}/?{urlencode(view)}")


def shown(page, panel):
    script = """(canvas) => {
      const { width, height } = canvas, { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
      return [height, width, data.filter((_, at) => at % 4 === 0).join()];
    }"""
    expect(page.locator(f"#{panel} .picture")).to_be_visible()
    rows, columns, data = page.locator(f"#{panel} .picture").evaluate(script)
    return np.array(data.split(","), int).reshape(rows, columns)


def follows(picture, frame, least=0.999):
    """Whether a panel is this frame, under some grey scale."""
    unclipped = (picture > 0) & (picture < 255)
    return np.corrcoef(picture[unclipped], frame[unclipped])[0, 1] > least


def box_of(page, panel):
    """Where the picture lies within its window, as x, y, width and height."""
    picture, window = (page.locator(f"#{panel} {part}").bounding_box() for part in (".picture", ".window"))
    return np.array([picture["x"] - window["x"], picture["y"] - window["y"], picture["width"], picture["height"]])


def test_a_past_scan_is_scrubbed_and_the_address_holds_the_view(daemon, page):
    visit(page, daemon)
    page.locator("#scans button", has_text="S01").click()
    expect(page.locator("#raw .message")).to_have_text("Frame 4 is missing")
    expect(page.locator("#counts")).to_have_text("8 of 9 received, 8 restored")
    expect(page.locator("#title")).to_contain_text(f"{ODD}, missing frame 4  subject=S01 {ODD}")
    page.get_by_label("Frame number").fill("7")
    expect(page.locator("#restored .about")).to_have_text("frame 7")
    expect(page.locator("#restored .settings")).to_contain_text("toy  gain=0.07")
    restored = daemon.scans(ODD)[0].restored[7]
    assert follows(shown(page, "raw"), OLD[7]) and follows(shown(page, "restored"), restored)
    assert follows(shown(page, "removed"), OLD[7] - restored)
    spread = shown(page, "restored").std()
    page.locator("#contrast").fill("-1")
    expect(page).to_have_url(re.compile(r"frame=7.*contrast=-1"))
    page.reload()
    assert shown(page, "restored").std() == pytest.approx(spread / 2, rel=0.05)
    with page.expect_download() as download:
        page.get_by_label("Save the Restored picture").click()
    np.testing.assert_array_equal(np.asarray(Image.open(download.value.path()))[..., 0], shown(page, "restored"))
    page.locator("#scans button", has_text="large").click()
    expect(page).to_have_title(re.compile("^large"))
    page.go_back()
    expect(page).to_have_title(re.compile(f"^{re.escape(ODD)}"))
    expect(page.locator("#raw .about")).to_have_text("frame 7")
    assert page.locator("img").count() == 0


def test_true_proportions_and_one_place_in_all_panels(daemon, page):
    visit(page, daemon, "large", frame=1)
    assert follows(shown(page, "overview"), VOLUME[:, ::2].mean(axis=1))
    width, height = box_of(page, "raw")[2:]
    assert width / height == pytest.approx(96 * 12 / (64 * 4), rel=0.01)
    expect(page.locator("#raw .scale")).to_have_text("200 µm")
    assert page.locator("#raw .scale").bounding_box()["width"] == pytest.approx(width * 200 / (96 * 12), abs=1)
    window, before = page.locator("#raw .window").bounding_box(), box_of(page, "raw")
    pointer = np.array([0.3 * window["width"], 0.5 * window["height"]]).round()
    page.mouse.move(window["x"] + pointer[0], window["y"] + pointer[1])
    page.mouse.wheel(0, -200)
    expect(page).to_have_url(re.compile("zoom=1.6"))
    after = box_of(page, "raw")
    np.testing.assert_allclose((pointer - after[:2]) / after[2:], (pointer - before[:2]) / before[2:], atol=0.005)
    page.mouse.down()
    page.mouse.move(window["x"] + pointer[0] - 40, window["y"] + pointer[1])
    page.mouse.up()
    page.keyboard.press("ArrowRight")
    assert box_of(page, "raw")[0] == pytest.approx(after[0] - 40 - 0.15 * window["width"], abs=1.5)

    def middle_of(panel, samples):
        """In raw pixels, whose sample i is an enlarged picture's sample N*i."""
        left, _, width, _ = box_of(page, panel)
        return (
            ((page.locator(f"#{panel} .window").bounding_box()["width"] / 2 - left) / width * samples - 0.5)
            * 96
            / samples
        )

    np.testing.assert_allclose([middle_of("restored", 192), middle_of("removed", 96)], middle_of("raw", 96), atol=0.05)
    en_face = page.locator("#overview .picture").bounding_box()
    page.mouse.click(en_face["x"] + en_face["width"] / 2, en_face["y"] + en_face["height"] * 4.5 / 6)
    expect(page.locator("#raw .about")).to_have_text("frame 4")


@pytest.mark.parametrize("page", [{"viewport": {"width": 768, "height": 1024}, "has_touch": True}], indirect=True)
def test_on_a_tablet_a_pinch_zooms_and_a_swipe_scrolls(daemon, page):
    visit(page, daemon, ODD, frame=1)
    shown(page, "raw")
    window, fingers = page.locator("#raw .window").bounding_box(), page.context.new_cdp_session(page)
    x, y = window["x"] + window["width"] / 2, window["y"] + window["height"] / 2
    assert (
        page.locator("#controls").bounding_box()["y"] < window["y"]
        and page.evaluate("document.body.scrollWidth") <= 768
    )

    def gesture(*moments):
        for kind, points in zip(
            ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"], [*moments, []], strict=True
        ):
            touches = [{"x": x + dx, "y": y + dy, "id": number} for number, (dx, dy) in enumerate(points)]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

    gesture(*([(-spread, 0), (spread, 0)] for spread in range(30, 91, 10)))
    expect(page.locator("#zoom")).to_have_value(re.compile(r"^(2\.[5-9]|3)"))
    page.get_by_role("button", name="Reset view").tap()
    gesture(*([(0, -up)] for up in range(0, 101, 20)))
    page.wait_for_function("() => scrollY > 0")
    controls = page.locator("input:visible, select:visible, button:visible, a:visible, [tabindex]:visible")
    assert all(
        controls.evaluate_all(
            "(all) => all.map((each) => each.ariaLabel || (each.labels?.[0] ?? each).textContent.trim())"
        )
    )


def test_any_two_channels_side_by_side_and_a_table_to_download(daemon, page):
    visit(page, daemon, "two", frame=2)
    page.get_by_label("Image on the right").select_option("raw")
    expect(page.locator("#restored strong")).to_have_text("Raw")
    page.get_by_label("Channel on the right").select_option(label=ODD)
    expect(page).to_have_url(re.compile("right_channel=1"))
    page.reload()
    assert follows(shown(page, "raw"), OLD[2]) and follows(shown(page, "restored"), OLD[6])
    assert follows(shown(page, "overview"), daemon.scans("two")[0].restored[0][0])
    with page.expect_download() as download:
        page.get_by_role("link", name="peaks.csv").click()
    assert download.value.path().read_bytes() == (daemon.scans("two")[0].path / "Peaks.tables/peaks.csv").read_bytes()


def test_hot_pixels_do_not_darken_a_picture_and_damage_is_named(daemon, page):
    stack = frames(2, shape=(256, 256), dtype=np.uint16)
    stack[:, ::51, 0][:, :5] = 65535
    with Sender(daemon.address) as sender:
        sender.send_scan(stack, "hot", count=2)
    (scan,) = daemon.finished("hot")
    (scan.path / "raw.ome.zarr/0/c.1.0.0").write_bytes(b"damaged")
    visit(page, daemon, "hot", frame=0)
    assert 100 < shown(page, "raw").mean() < 155
    page.locator("#frame").fill("1")
    expect(page.locator("#raw .message")).to_contain_text("Damaged")
    expect(page.locator("#raw .picture")).to_be_hidden()
    assert follows(shown(page, "restored"), scan.restored[1])


def test_it_follows_one_route_and_says_what_is_true(make_daemon, page):
    daemon = make_daemon(
        source='idle_s = 600\n[[source]]\npath = "incoming"', ao='processor = "lab:hang"\non = 3'
    ).start()
    visit(page, daemon)
    expect(page.locator("#empty")).to_contain_text(f"retinad send --simulate oct --to {daemon.address}")
    expect(page.locator("#empty")).to_contain_text(str(daemon.folder / "incoming"))
    page.get_by_role("button", name="Live AO").click()
    with Sender(daemon.address) as sender:
        sender.send_scan(OLD, "video", range(4), modality="ao")
        sender.send_scan(OLD, "volume", count=9)
        expect(page.locator("#restored .about")).to_contain_text(re.compile(r"frame 2 . 1 behind . .* s old"))
        expect(page.locator("#raw .about")).to_contain_text("frame 3")
        expect(page.locator("#scan-state")).to_have_text("Recording")
        volume = page.locator("#scans button", has_text="volume")
        volume.focus()
        for number in range(40):
            sender.send_scan(OLD, f"short {number}", [0], count=1, labels={"eye": "OD" if number % 10 else "OS"})
        sender.ask(dtype="uint8")
        expect(page.locator("#scans button")).to_have_count(42)
        expect(page.locator("#problems")).to_contain_text("refused a message")
        expect(page.locator("#title")).to_have_text(re.compile("^AO . video$"))
        page.keyboard.press("Enter")
        expect(page.locator("#scan-state")).to_have_text("Finished")
    page.get_by_label("Search ids and labels").fill("short EYE=os")
    expect(page.locator("#scans button")).to_have_count(4)
    assert follows(shown(page, "raw"), OLD[4])

    daemon.stop()
    expect(page.locator("#state")).to_have_text("No connection")
    expect(page.locator("#received-rate")).to_have_text("-")
    page.locator("#scans button", has_text="short 10").click()
    expect(page.locator(".picture:visible")).to_have_count(0)
    daemon.start()
    expect(page.locator("#title")).to_contain_text("short 10")
    expect(page.locator("#problems li")).to_have_count(0)
    assert follows(shown(page, "raw"), OLD[0])
    daemon.output.rename(daemon.folder / "away")
    expect(page.locator("#state")).to_have_text("Not recording")


WATCH_PICTURES = """() => {
  window.seen = new Set();
  const look = () => {
    const canvas = document.querySelector("#raw .picture"), about = document.querySelector("#raw .about").textContent;
    if (!canvas.hidden) {
      const bar = (x) => canvas.getContext("2d").getImageData(x, 20, 1, 1).data[0] > 128;
      const bits = [1, 2, 3, 4, 5, 6].reduce((sum, bit) => 2 * sum + bar(10 + 32 * bit), 0);
      seen.add([document.title.split(" ")[0], about.split(" ")[1], bar(10), bits].join());
    }
    requestAnimationFrame(look);
  };
  look();
}"""


def test_on_a_slow_link_every_picture_has_its_own_name_and_a_stalled_viewer_holds_nothing_up(daemon, page):
    noise = np.random.default_rng(0).integers(0, 256, (450, 900), np.uint8)
    visit(page, daemon, route="ao")
    link = {"offline": False, "latency": 10, "downloadThroughput": 2.5e6, "uploadThroughput": 2.5e6}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", link)
    page.evaluate(WATCH_PICTURES)
    with Sender(daemon.address) as sender, socket.create_connection(("127.0.0.1", daemon.http_port)) as stalled:
        for is_second, name in enumerate(["first", "second"]):
            for index in range(40):
                noise[:48, :224] = np.repeat([255 * int(bit) for bit in f"{is_second}{index:06b}"], 32)
                assert sender.ask(noise, scan=name, index=index, count=40, modality="ao")["ok"]
                stalled.sendall(b"GET /api/update?route=ao HTTP/1.1\r\nHost: localhost\r\n\r\n")
                if index % 8 == 7:
                    expect(page.locator("#raw .about")).to_contain_text(f"frame {index}")
    seen = [entry.split(",") for entry in page.evaluate("() => [...seen]")]
    assert len(seen) >= 8 and all((name == "second", index) == (bar == "true", bits) for name, index, bar, bits in seen)


def test_other_web_sites_cannot_read_it_and_no_name_leaves_the_output(daemon):
    for path in ("/", "/api/status", "/api/scans", "/api/update"):
        assert daemon.get(path, {"Host": f"rebound.example:{daemon.http_port}"})[0] == 403
        assert daemon.get(path, {"Host": f"localhost:{daemon.http_port}"})[0] == 200
    scan = daemon.scans("two")[0].path
    shutil.copytree(scan, daemon.folder / "outside")
    for name in ("../outside", "..", str(scan)):
        assert "no such scan" in daemon.get(f"/api/update?scan={name}")[1]
        assert daemon.get(f"/api/table?scan={name}&result=Peaks&table=peaks")[0] == 404
    assert daemon.get(f"/api/table?scan={scan.name}&result=Peaks&table=../../frames")[0] == 404
    assert daemon.get("/api/update?frame=-1")[0] == 400


def test_a_token_guards_all_but_metrics_and_health(make_daemon, page):
    daemon = make_daemon(oct='processor = "none"')
    config = daemon.folder / "config.toml"
    config.write_text(config.read_text().replace("[http]", f'[http]\ntoken = "{TOKEN}"'))
    daemon.start()
    paths = ("/metrics", "/healthz", "/", "/api/scans", "/api/update", "/api/table", "/?token=wrong")
    assert [daemon.get(path)[0] for path in paths] == [200, 200, 401, 401, 401, 401, 401]
    assert json.loads(daemon.get("/api/scans", {"Authorization": f"Bearer {TOKEN}"})[1]) == []
    page.goto(f"http://127.0.0.1:{daemon.http_port}/?token={TOKEN}")
    expect(page.locator("#state")).to_have_text("Ready")
    assert "token" not in page.url
    daemon.stop()
    config.write_text(config.read_text().replace(TOKEN, f"new {TOKEN}"))
    daemon.start()
    expect(page.locator("#state")).to_have_text("Needs the token")
    for typed, outcome in ((TOKEN, "That is not the token"), (f"new {TOKEN}", "Ready")):
        page.get_by_label("Token").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(outcome)
    assert "token" not in page.url


def test_beyond_loopback_a_token_is_made_up(make_daemon):
    daemon = make_daemon()
    config = daemon.folder / "config.toml"
    config.write_text(config.read_text().replace('listen = "127.0.0.1', 'listen = "0.0.0.0'))
    daemon.start().wait_for(lambda: "?token=" in daemon.said())
    token = daemon.said().partition("?token=")[2].split()[0]
    assert (daemon.get("/")[0], daemon.get(f"/?token={token}")[0]) == (401, 200)
