"""Registering and averaging scanned videos, against simulated eyes whose motion is known."""

import tracemalloc
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import score_average
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal

from retinad.arrays import same_pixels
from retinad.errors import InputError
from retinad.imaging.aoslo.average import average_video
from retinad.imaging.aoslo.desinusoid import checked_matrix, matrix_from_ruling
from retinad.simulate.aoslo import Eye, Scanner, cone_retina, film

SCANNER = Scanner(160, 160)
EYE = Eye(drift=1.5, saccade=10)
STILL = Eye(drift=0, tremor=0, saccade=0, torsion_deg=0)


@cache
def retinas(spacing=6.0, side=320):
    return cone_retina((side, side), spacing, seed=1)


def shoot(frames=30, retina=None, eye=None, seed=1, **scanner):
    retina = retinas()[0] if retina is None else retina
    truth = film(retina, frames, replace(EYE, **eye or {}), replace(SCANNER, **scanner), seed)
    return truth, np.array([frame for _, frame in truth])


def average(video, **options):
    return average_video(list(enumerate(video)), **{"threads": 1, **options})


def misplacement(result, truth):
    """The x and y by which each row used is off. The average's corner is arbitrary, so their mean is too."""
    motion = result.motion
    return np.c_[motion["x"], motion["y"]] - truth.middles[motion["frame"], motion["row"]].astype(float)


def track_error(result, truth):
    places = truth.middles[result.motion["frame"], result.motion["row"]].astype(float)
    return score_average.rigid_residual(places, misplacement(result, truth))


def beside_retina(result, truth, channel=...):
    """The average where at least 5 frames saw it, and the retina there in the same units."""
    right, down = misplacement(result, truth).mean(axis=0)
    rows, columns = np.nonzero(result.counts >= 5)
    retina = ndimage.map_coordinates(truth.retina[channel], [rows - down, columns - right], mode="reflect")
    return result.image[channel][rows, columns], 300 + 600 * retina


def likeness(result, truth, channel=...):
    return np.corrcoef(*beside_retina(result, truth, channel))[0, 1]


def test_the_average_is_the_retina_in_the_frames_units_and_covers_what_the_eye_showed():
    truth, video = shoot()
    result = average(video)
    seen, retina = beside_retina(result, truth)
    assert result.image.dtype == np.float32
    assert np.corrcoef(seen, retina)[0, 1] > 0.98
    assert np.polyfit(retina, seen, 1)[0] == pytest.approx(1, abs=0.04)
    assert seen.mean() == pytest.approx(retina.mean(), rel=0.01)
    assert np.array_equal(np.isnan(result.image), result.counts == 0)
    assert result.counts.max() == len(video)
    assert result.counts.sum() == pytest.approx(len(result.motion["row"]) * 160, rel=0.01)
    assert result.image.shape == pytest.approx(np.ptp(truth.middles, axis=(0, 1))[::-1] + np.array([1, 160]), abs=5)


@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"noise": 3},
        {"retina": retinas(3.5)[0]},
        {"retina": retinas(14.0)[0]},
        {"retina": retinas(9.0)[1]},
        {"eye": {"torsion_deg": 1}},
        {"eye": {"saccades_a_frame": 0.15}},
        {"odd_lag": -3.4},
        {"jitter": 0.4},
        {"rows": 75, "columns": 131},
    ],
    ids=["plain", "noisy", "fovea", "large cones", "split", "torsion", "saccades", "odd rows", "jitter", "odd size"],
)
def test_rows_are_placed_to_a_fraction_of_a_pixel(scene):
    truth, video = shoot(**scene)
    result = average(video)
    assert track_error(result, truth) < 0.22
    assert result.frames["used"].mean() > 0.93
    assert np.nanstd(result.frames["torsion_deg"] - np.degrees(truth.torsion)) < 0.06


def test_the_distortion_that_every_frame_has_is_not_in_the_average():
    truth, video = shoot(40, eye={"drift": 3, "tremor": 0.8, "saccade": 0})
    gaze = truth.middles - np.c_[np.zeros(160), np.arange(160)]
    calmest = np.sqrt(gaze.var(axis=1).sum(axis=1)).min()
    assert track_error(average(video), truth) < calmest / 3


@pytest.mark.parametrize("upwards", [False, True])
def test_times_follow_the_scan_and_the_gaps_between_indices(upwards):
    _, video = shoot(20, eye={"drift": 4, "saccade": 0})
    indices = [*range(100, 112), *range(115, 123)]
    pairs = list(zip(indices, video[:, ::-1] if upwards else video, strict=True))
    result = average_video(pairs, threads=1, interval_s=0.04)
    motion = result.motion
    assert result.frames["frame"].tolist() == np.unique(motion["frame"]).tolist() == indices
    scanned = 159 - motion["row"] if upwards else motion["row"]
    assert motion["time_s"] == pytest.approx(0.04 * (motion["frame"] + scanned / 160))
    assert "time_s" not in average(video[:3]).motion


def test_bad_frames_are_dropped_with_their_reason_even_if_they_come_first():
    truth, video = shoot(40, eye={"blinks": range(1, 12), "defocus": {12: 3, 30: 2}})
    video[0] = np.random.default_rng(0).permutation(video[20].ravel()).reshape(160, 160)
    video[25] = video[25].T
    result = average(video)
    reasons = {0: "no match", 25: "no match", 12: "defocus", 30: "defocus"} | dict.fromkeys(range(1, 12), "blink")
    assert result.frames["dropped"].tolist() == [reasons.get(index, "") for index in range(40)]
    assert np.array_equal(result.frames["used"] == 0, result.frames["dropped"] != "")
    assert 0 < result.frames["quality"][30] < 0.5 < result.frames["quality"][31]
    assert likeness(result, truth) > 0.97


def test_a_strip_that_matches_nothing_is_left_out():
    _, video = shoot(12)
    video[5, 60:90] = video[5, 60:90, ::-1]
    result = average(video)
    rows = result.motion["row"][result.motion["frame"] == 5]
    assert not np.isin(np.arange(60, 90), rows).any()
    assert len(rows) > 100


def test_of_two_places_the_one_that_was_seen_longer_is_averaged():
    elsewhere = shoot(10, retinas(8.0)[0])[1]
    result = average(np.concatenate([elsewhere, shoot(25)[1]]))
    assert (result.frames["used"] > 0).tolist() == [False] * 10 + [True] * 25


def test_a_long_drift_into_dim_retina_is_followed():
    retina = retinas(side=560)[0] * np.interp(np.arange(560), [260, 290], [1, 0.25]).astype(np.float32)
    truth, video = shoot(30, retina, {"glide": (10, -6), "saccade": 0}, noise=0.5)
    result = average(video)
    assert result.image.shape[1] > 430
    assert result.frames["used"].min() > 0.8
    assert track_error(result, truth) < 0.5


@pytest.mark.parametrize("lesion", [np.s_[130:190, 130:190], np.s_[140:180, :]], ids=["patch", "band"])
def test_a_dark_lesion_stays_dark_and_gets_no_cones(lesion):
    retina = retinas()[0].copy()
    retina[lesion] = 0.2
    truth, video = shoot(30, retina)
    result = average(video)
    right, down = misplacement(result, truth).mean(axis=0).round().astype(int)
    inside = result.image[146 + down : 174 + down, 136 + right : 184 + right]
    noise = 600 * 0.7 * retina.std() * np.sqrt(0.2 / retina.mean() + 0.05)
    assert inside.mean() == pytest.approx(420, rel=0.02)
    assert inside.std() < 1.1 * noise / np.sqrt(30)


def test_a_pattern_that_stands_still_is_not_followed():
    truth, video = shoot()
    pattern = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(160, 160)), (0, 0), 1)
    result = average(video + pattern * 2500)
    assert track_error(result, truth) < 0.25
    assert result.frames["used"].mean() > 0.9


def test_borders_and_the_level_of_odd_rows_stay_out_of_the_average():
    truth, video = shoot()
    video[:, 1::2] += 120
    video[:, 1::2, :13], video[:, -9:] = 0, np.random.default_rng(0).integers(20, 60, (30, 9, 160))
    result = average(video)
    assert likeness(result, truth) > 0.98
    assert result.motion["row"].max() < 151
    still = shoot(8, eye=vars(STILL))[1]
    still[:, 1::2] += 120
    assert abs(np.nanmean(np.diff(average(still).image[:150], axis=0)[::2])) < 12


def test_the_surround_of_a_round_field_does_not_darken_the_average():
    truth, video = shoot()
    video[:, np.hypot(*np.indices((160, 160)) - 79.5) > 90] = 0
    assert likeness(average(video), truth) > 0.97


def test_specks_of_nan_are_bridged_but_a_hole_stays_one():
    video = shoot(6, eye=vars(STILL))[1].astype(np.float32)
    video[:, 40, 40] = video[:, 90:120, 90:120] = np.nan
    result = average(video)
    assert result.counts[35:45, 35:45].min() == 6
    assert np.isnan(result.image[95:115, 95:115]).all()


def test_all_channels_follow_one():
    truth, video = shoot(20, retinas())
    result = average(video, motion_channel=1)
    assert same_pixels(result.image[1], average(video[:, 1]).image)
    assert likeness(result, truth, 0) > 0.97


def test_threads_and_previews_change_nothing():
    truth, video = shoot(25, eye={"blinks": [3], "saccade": 0}, jitter=0.3, odd_lag=1)
    previews = []
    one, three = average(video), average(video, threads=3, show=previews.append)
    assert same_pixels(one.image, three.image)
    assert all(same_pixels(one.motion[name], three.motion[name]) for name in one.motion)
    assert [preview.kept for preview in previews] == [9 / 10, 19 / 20, 24 / 25]
    moved = previews[2].x - previews[0].x, previews[2].y - previews[0].y
    assert moved == pytest.approx(truth.middles[24, 80] - truth.middles[9, 80], abs=1.5)
    assert np.nanmean(previews[-1].image) == pytest.approx(video[4:].mean(), rel=0.05)


def test_memory_does_not_hold_the_video():
    _, video = shoot(20, eye={"saccade": 0}, rows=64, columns=256)

    class Looped:
        def __iter__(self):
            return ((index, video[index % 20].astype(float)) for index in range(400))

    average(video)
    tracemalloc.start()
    average_video(Looped(), threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * video[0].size * 8 / 4


def test_one_frame_is_its_own_average():
    frame = shoot(1)[1]
    result = average(frame)
    assert result.image == pytest.approx(frame[0], abs=0.01)
    assert result.motion["y"].tolist() == list(range(160))
    assert set(result.motion["x"]) == {79.5}


@pytest.mark.parametrize("frames", [2, 3])
def test_a_few_frames_are_all_used(frames):
    truth, video = shoot(frames, eye={"saccade": 0})
    result = average(video)
    assert result.frames["used"].min() > 0.9
    assert track_error(result, truth) < 0.6


@settings(max_examples=25)
@given(
    rows=st.integers(40, 80),
    columns=st.integers(48, 90),
    frames=st.integers(2, 12),
    dtype=st.sampled_from(["u1", ">u2", "i4", "f2", "f4", "f8"]),
    exponent=st.integers(-20, 20),
    holes=st.booleans(),
)
def test_any_size_type_and_unit(rows, columns, frames, dtype, exponent, holes):
    truth, video = shoot(frames, eye={"drift": 0.7, "saccade": 0}, rows=rows, columns=columns, noise=0.3)
    unit = 10.0**exponent if dtype in ("f4", "f8") else 1 / 17
    video = (video * unit).astype(dtype)
    if holes and dtype[0] == "f":
        video[:, 20, 20], video[0, 5, 7] = np.nan, np.inf
    video.flags.writeable = False
    result = average(video)
    assert not np.isinf(result.image).any()
    assert np.nanmean(result.image, dtype=float) / unit == pytest.approx(truth.frame(0).mean(), rel=0.1)
    assert track_error(result, truth) < 0.6


NOISE = np.random.default_rng(0).normal(size=(15, 96, 96))


@pytest.mark.parametrize(
    ("video", "cause"),
    [
        (NOISE, "no two of the 15 frames"),
        (ndimage.gaussian_filter(NOISE, (0, 2, 2)), "no two"),
        (NOISE / NOISE[:, ::-1, ::-1], "no two"),
        (NOISE + 5 * NOISE[0, 0] + np.arange(96)[:, None], "no two"),
        (np.zeros((5, 64, 64), np.uint8), "blank"),
        (np.full((1, 64, 64), 7.0), "blank"),
        (np.full((5, 64, 64), np.nan), "blank"),
        (NOISE[:0], "no frames"),
        (NOISE[:, :10], "too small"),
        (NOISE + 1j, "complex"),
        ([NOISE[0], NOISE[1, 1:]], "frame 1 has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_video_that_cannot_be_averaged_says_why(video, cause):
    with pytest.raises(InputError, match=cause):
        average(video)


def test_wrong_calls_say_why():
    video = shoot(3)[1]
    with pytest.raises(InputError, match="no channel 1"):
        average(video, motion_channel=1)
    with pytest.raises(InputError, match="when read again"):
        average_video(enumerate(video), threads=1)


def test_a_ruling_undoes_a_resonant_scan():
    scanner = replace(SCANNER, columns=240, sweep_deg=110, odd_lag=1.5)
    ruling = np.tile(signal.square(scanner.beam() * 2 * np.pi / 13.3), (40, 1)) + NOISE[0, :80, :1]
    matrix = matrix_from_ruling(ndimage.gaussian_filter1d(ruling, 1))
    truth = film(retinas()[0], 20, EYE, scanner, seed=1)
    result = average_video(truth, threads=1, desinusoid=matrix.T)
    assert track_error(result, truth) < 0.25
    assert likeness(result, truth) > 0.93
    with pytest.raises(InputError, match="ruling"):
        matrix_from_ruling(NOISE[0])


def test_a_labs_matrix_is_checked():
    matrix = np.kron(np.eye(30), [3, 3])
    assert same_pixels(checked_matrix(matrix, 60), checked_matrix(matrix.T, 60))
    assert checked_matrix(matrix, 60).sum(axis=1) == pytest.approx(1)
    for wrong, cause in ((matrix[:, 1:], "60 columns"), (matrix * np.nan, "NaN"), (matrix * 0, "black")):
        with pytest.raises(InputError, match=cause):
            checked_matrix(wrong, 60)


def test_the_real_ruling_comes_out_even(data):
    capture = cv2.VideoCapture(str(data / "formats" / "ao-ruling.avi"))
    ruling = np.array([capture.read()[1][..., 0] for _ in range(5)])
    profile = matrix_from_ruling(ruling) @ ruling.mean(axis=(0, 1))
    wave = profile - ndimage.gaussian_filter1d(profile, 26)
    rises = np.flatnonzero((wave[:-1] < 0) & (wave[1:] >= 0))
    periods = np.diff(rises - wave[rises] / np.diff(wave)[rises])
    assert len(periods) >= 19
    assert periods == pytest.approx(periods.mean(), rel=0.02)


def test_the_halves_of_a_real_video_agree(data):
    video = tifffile.imread(data / "ao-raw-video.tif")
    scores = score_average.score_real(lambda half: (average(half).image, None), video)
    assert scores["repeat"] <= 0.35
    assert scores["agree"] >= 0.925


def test_a_real_rig_with_borders_and_rows_that_disagree(data):
    video = tifffile.imread(data / "ao-second-rig.tif")
    result = average(video)
    assert result.frames["used"].min() > 0.85
    assert result.motion["row"].min() > 20  # the slow mirror is still turning there
    assert np.nanquantile(result.image, 0.001) > 25  # a border is black in every other row
    first, second = (average(half).image for half in (video[::2], video[1::2]))
    unregistered = score_average.compare(video[::2].mean(axis=0), video[1::2].mean(axis=0))
    distortion, agreement = score_average.compare(first, second)
    assert distortion < 0.6
    assert agreement > 1.8 * unregistered[1]
