"""From a raw AO video to its cones: through the library, the daemon with its page, and the commands."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
from PIL import Image
from playwright.sync_api import expect
from support import Daemon, assert_same_tables, cli, steps

import retinad
from retinad.errors import InputError, UsageError
from retinad.quality import find_cones
from retinad.simulate.aoslo import Eye, Scanner, cone_retina, film

CHAIN, NAMES = ["ao-average", "ao-cnn", "cones"], ["split", "confocal"]
SPACING, PIXEL_UM = 8.0, 0.5
DENSITY = 2 / (3**0.5 * (SPACING * PIXEL_UM / 1000) ** 2)
EYE = Eye(saccade=6, roam=10, blinks=[0, 11])
VIDEO = np.array([frame[::-1] for _, frame in film(cone_retina((260, 260), SPACING), 24, EYE, Scanner(160, 160))])
DESCRIBED = {"axes": "tcyx", "channels": NAMES, "spacing_um": (PIXEL_UM, PIXEL_UM), "interval_s": 1 / 30}


@pytest.fixture(scope="module")
def offline():
    return retinad.process(VIDEO, CHAIN, **DESCRIBED)


def test_the_chain_counts_each_channel_in_its_own_way(offline):
    mosaic, averaging = pd.DataFrame(offline.tables["mosaic"]), pd.DataFrame(offline.tables["averaging"])
    assert mosaic.channel.tolist() == NAMES
    np.testing.assert_allclose(mosaic.bound_density_per_mm2, DENSITY, rtol=0.12)
    assert (averaging.frames_kept[0], averaging.frames_blink[0]) == (22, 2)
    average = offline.steps["ao-average"].image
    np.testing.assert_array_equal(np.isnan(average[1]), offline.maps["counts"] == 0)
    np.testing.assert_array_equal(offline.image[0], average[0])
    assert np.nanstd(offline.image[1] - average[1]) > 0
    assert offline.tables["motion"]["time_s"].max() == pytest.approx(24 / 30, abs=0.01)


def test_ao_cnn_says_which_channel_it_leaves_alone_and_takes_it_if_told(caplog):
    frame = VIDEO[1]
    np.testing.assert_array_equal(retinad.restore(frame, "ao-cnn", axes="cyx", channels=NAMES)[0], frame[0])
    assert "not made for a channel like 'split'" in caplog.text
    told = retinad.process(frame, {"processor": "ao-cnn", "channels": NAMES}, axes="cyx", channels=NAMES)
    np.testing.assert_array_equal(told.image[0], retinad.restore(frame[0], "ao-cnn"))


def test_a_video_with_nothing_to_match_fails_clearly():
    with pytest.raises(InputError, match="match"):
        retinad.process(np.random.default_rng(0).normal(size=(12, 96, 96)), CHAIN)


def test_desinusoid_takes_a_ruling_or_a_matrix_in_any_form(tmp_path):
    scanner = Scanner(96, 240, noise=0.3, sweep_deg=130)
    video = np.array([frame for _, frame in film(cone_retina((200, 320))[0], 8, Eye(saccade=0), scanner)])
    ruling = np.tile(120 + 100 * np.cos(scanner.beam()[0] * 2 * np.pi / 12), (40, 1)).astype(np.uint8)
    Image.fromarray(ruling).save(tmp_path / "ruling.png")
    by_ruling = retinad.process(video, "ao-average", desinusoid=tmp_path / "ruling.png")
    np.testing.assert_array_equal(by_ruling.image, retinad.process(video, "ao-average", desinusoid=ruling).image)
    assert by_ruling.image.shape[1] < 215 and by_ruling.recipe.model_sha256
    halving = np.eye(120).repeat(2, axis=1) / 2
    scipy.io.savemat(tmp_path / "rig.mat", {"fringes": np.ones((9, 9)), "matrix": halving})
    np.savetxt(tmp_path / "rig.csv", halving.T, delimiter=",", encoding="utf-8-sig")
    expected = retinad.process(video, "ao-average", desinusoid=halving).image
    for keys in (
        {"desinusoid": tmp_path / "rig.csv"},
        {"desinusoid": tmp_path / "rig.mat", "desinusoid_variable": "matrix"},
    ):
        np.testing.assert_array_equal(retinad.process(video, "ao-average", **keys).image, expected)
    with pytest.raises(UsageError, match=r"desinusoid: .*absent"):
        retinad.process(video, "ao-average", desinusoid=tmp_path / "absent.avi")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(
        tmp_path_factory.mktemp("ao"), source="idle_s = 60", oct='processor = "none"', more=steps("slo", *CHAIN)
    ) as daemon:
        with retinad.Publisher(daemon.address) as publisher:
            publisher.send(VIDEO, "=first", count=len(VIDEO), modality="slo", labels={"subject": "+S01"}, **DESCRIBED)
        daemon.finished()
        yield daemon
    assert "Traceback" not in daemon.said()


def test_the_daemon_stores_what_the_library_gives(daemon, offline):
    (scan,) = daemon.scans("=first")
    np.testing.assert_array_equal(scan.restored[0], offline.image)
    assert_same_tables(scan.tables, offline.tables)
    assert "kept 22 of 24 frames; blink: 2" in daemon.said()


def test_the_page_shows_the_running_average_the_eye_and_then_the_cones(daemon, page, offline):
    page.goto(f"http://127.0.0.1:{daemon.http_port}/?route=slo&left_channel=1")
    with retinad.Publisher(daemon.address) as publisher:
        publisher.send(VIDEO[:20], "live", count=len(VIDEO), modality="slo", **DESCRIBED)
        expect(page.locator("#restored strong")).to_have_text("So far")
        expect(page.locator("#restored .picture")).to_be_visible()
        expect(page.locator("#kept")).to_have_text("90% of frames kept")
        assert 'retinad_gauge{name="eye_x"' in daemon.get("/metrics")[1]
        publisher.send(VIDEO[20:], "live", **DESCRIBED)
    count, density = (offline.tables["mosaic"][key][1] for key in ("count", "bound_density_per_mm2"))
    expect(page.locator("#restored .about")).to_have_text(re.compile(f"^{count} cones . {density:,.0f} /mm²$"))
    expect(page.locator("#kept")).to_have_text("92% of frames kept")
    for drawing in ("#restored .marks", "#trace canvas", "#focus canvas"):
        script = "(c) => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter(Boolean).length"
        assert page.locator(drawing).evaluate(script) > 300


def test_quality_names_the_image_that_it_measures_and_keeps_to_the_region(daemon):
    (scan,) = daemon.scans("=first")
    options = ["--cones", "--json", "--channel", "0"]
    said = cli("quality", scan.path, *options)
    assert (
        "ao-cnn.ome.zarr" in said.stderr and json.loads(said.stdout)["cone_count"] == scan.tables["mosaic"]["count"][0]
    )
    said = cli("quality", scan.path, *options, "--image", "ao-average", "--region", "40:120,40:120")
    assert "ao-average.ome.zarr" in said.stderr
    assert json.loads(said.stdout)["cone_count"] == pytest.approx(DENSITY * 0.04**2, rel=0.15)


def test_one_command_measures_a_days_videos_and_scans(daemon, offline, tmp_path):
    videos = tmp_path / "videos"
    videos.mkdir()
    for channel, name in enumerate(NAMES):
        tifffile.imwrite(videos / f"S02_{name}.tif", VIDEO[:, channel])
    (videos / "S02_split.json").write_text('{"labels": {"pixels_per_degree": 582, "axial_length_mm": 24}}')
    np.save(videos / "S03_confocal.npy", np.zeros((5, 64, 64)))
    shutil.copytree(daemon.scans("=first")[0].path, tmp_path / "scans" / "one")
    pattern = r"pattern=(?P<subject>S\d+)_(?P<channel>confocal|split)"
    said = cli("cones", "videos", "scans", "-o", "study", "--read", pattern, cwd=tmp_path, status=1)
    assert "100%" in said.stderr and "Measured 2 of 3" in said.stdout
    mosaics = pd.read_csv(tmp_path / "study/mosaics.csv")
    assert mosaics.subject.tolist() == ["S02", "S02", "'+S01", "'+S01", "S03"] and "match" in mosaics.reason[4]
    expected = offline.tables["mosaic"]["bound_density_per_mm2"]
    np.testing.assert_allclose(mosaics.bound_density_per_mm2[:4], [*expected[::-1], *expected], rtol=1e-6)
    cones = pd.read_csv(tmp_path / "study/S02.cones.csv")
    assert len(cones) == sum(mosaics["count"][:2])
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "study/S02.average.ome.tif"), offline.steps["ao-average"].image[::-1]
    )
    assert all(Image.open(tmp_path / f"study/S02.{kind}.split.png").width > 160 for kind in ("density", "voronoi"))
    assert "exists already" in cli("cones", "videos", "-o", "study", cwd=tmp_path, status=2).stderr


def test_a_split_detector_video_without_a_name_is_counted_as_one(tmp_path):
    np.save(tmp_path / "video.npy", VIDEO[:, NAMES.index("split")])
    cli("cones", "video.npy", "-o", "study", "--set", "pixel_um=0.5", cwd=tmp_path)
    (mosaic,) = pd.read_csv(tmp_path / "study/mosaics.csv").to_dict("records")
    average = tifffile.imread(tmp_path / "study/video.average.ome.tif")
    assert (mosaic["detection"], mosaic["count"]) == ("split", find_cones(average, detection="split").count)


def test_the_motion_is_that_of_the_channel_that_is_named_as_no_other_kind(offline):
    result = retinad.process(VIDEO, "ao-average", axes="tcyx", channels=["split", "pmt1"])
    np.testing.assert_array_equal(result.image, offline.steps["ao-average"].image)
