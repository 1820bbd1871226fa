"""What `mwnnm` and `oct-cnn` both promise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

import retinad
from retinad.errors import UsageError
from retinad.processors.registry import load_processor
from retinad.simulate.oct import SPECKLE_LEVEL, oct_truth, oct_volume, speckle

SHAPE = (320, 448)
CLEAN = next(oct_truth(1, *SHAPE))
VOLUME = np.stack(list(oct_volume(5, *SHAPE)))
TRUTH = list(oct_truth(5, *SHAPE))[2]


@pytest.fixture(params=["mwnnm", "oct-cnn"], scope="module")
def name(request):
    return request.param


@pytest.fixture(scope="module")
def middle(name):
    def restore(frames, **settings):
        """Restore only the middle of five frames. A missing one is None."""
        processor = load_processor(name, settings)
        return processor.restore([None if frame is None else processor.prepare(frame) for frame in frames])

    return restore


@pytest.fixture(scope="module")
def alone(middle):
    return lambda frame, **settings: middle([None, None, frame, None, None], **settings)


def speckled(frames, seed=0):
    rng = np.random.default_rng(seed)
    return np.stack([speckle(frame, rng) for frame in frames])


def error(image, truth):
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def test_speckle_falls_sevenfold_and_neighbours_help(middle, alone):
    assert error(middle(VOLUME), TRUTH) < SPECKLE_LEVEL / 7
    assert error(middle(VOLUME), TRUTH) < 0.8 * error(alone(VOLUME[2]), TRUTH)


def test_it_beats_every_gaussian_blur_of_perfectly_aligned_frames(middle):
    frames = speckled([CLEAN] * 5)
    blurs = [ndimage.gaussian_filter(frames.mean(axis=0), (down, across)) for down in (0.6, 1) for across in (1, 2, 3)]
    assert error(middle(frames), CLEAN) < 0.85 * min(error(blur, CLEAN) for blur in blurs)


def lesions(height, width, slope=0.0):
    """A mask of several lesions of one shape, in an evenly grey layer."""
    mask = np.zeros(SHAPE, bool)
    for top in range(30, 290, 50):
        for left in range(21, 380, 75):
            for column in range(width):
                row = top + left % 2 + round(slope * column)
                mask[row : row + height, left + column] = True
    return mask


LESIONS = {
    "focus": (lesions(7, 7), 70, 0.75),
    "faint focus": (lesions(8, 7), 35, 0.5),
    "cyst": (lesions(6, 6), -60, 0.65),
    "thin membrane": (lesions(1, 50), 80, 0.5),
    "sloping membrane": (lesions(2, 50, 0.25), 60, 0.55),
    "vessel shadow": (lesions(30, 3), -50, 0.6),
    "faint wide shadow": (lesions(24, 40), -15, 0.65),
}


@pytest.mark.parametrize(("mask", "contrast", "least"), LESIONS.values(), ids=LESIONS)
def test_a_lesion_stays_in_its_own_b_scan(middle, mask, contrast, least):
    layers = np.full(SHAPE, 120.0)
    layers[4:10] = layers[-9:-5] = 220  # something to register by

    def contrast_when_in(place):
        restored = middle(speckled([layers + contrast * mask * (index == place) for index in range(5)]))
        return (restored - layers)[mask].mean() / contrast

    assert least < contrast_when_in(2) < 1.05
    assert abs(contrast_when_in(1) * contrast) < 0.12 * SPECKLE_LEVEL


@pytest.mark.parametrize("neighbours", [0, 2])
def test_noise_alone_grows_no_lesion(name, neighbours):
    restored = retinad.restore(speckled([np.full(SHAPE, 120.0)] * 5), name, neighbours=neighbours)
    assert restored.std() < (3.5 if neighbours == 0 else 1.9)
    assert (np.abs(restored - 120) > 20).mean() < 1e-4


@pytest.mark.parametrize(("axis", "period"), [(0, 2), (0, 4), (1, 2), (1, 8), (1, 16)])
def test_no_grid_shows(middle, axis, period):
    frames = speckled([CLEAN] * 5)
    errors = [np.roll(middle(np.roll(frames, step, axis + 1)), -step, axis) - CLEAN for step in range(period)]
    steps = [np.roll(np.abs(np.diff(one, axis=axis, append=0)), step, axis) for step, one in enumerate(errors)]
    profile = np.mean(steps, axis=(0, 2 - axis))[32:-32]
    phases = profile.reshape(-1, period).mean(axis=0)
    assert np.ptp(phases) < 0.15 * phases.mean()


def test_noise_leaves_no_patch_of_comb(name):
    comb = np.outer([0.25, 0.5, 0.25], np.hanning(11)[1:-1] * (-1) ** np.arange(9) / 5)
    for frame in retinad.restore(VOLUME, name):
        assert np.abs(ndimage.correlate(frame, comb))[:, 150:300].max() < 1.5  # between the vessels' shadows


def test_moving_neighbours_help_as_much_as_still_ones(middle):
    rows, columns = np.indices(SHAPE)
    motions = [(9 + 0.03 * columns, 7), (-4 * np.sin(columns / 50), 0), (0, 0), (-20, -11), (5 - 0.02 * columns, 0)]
    moved = [ndimage.map_coordinates(CLEAN, (rows + down, columns + side), mode="nearest") for down, side in motions]
    assert error(middle(speckled(moved)), CLEAN) < 1.12 * error(middle(speckled([CLEAN] * 5)), CLEAN)


STRANGERS = {
    "blink": speckled([np.full(SHAPE, 52.0)])[0],
    "black": np.zeros(SHAPE, np.uint8),
    "white": np.full(SHAPE, 255, np.uint8),
    "upside down": VOLUME[1, ::-1],
    "all NaN": np.full(SHAPE, np.nan),
}


@pytest.mark.parametrize("stranger", STRANGERS.values(), ids=STRANGERS)
def test_a_blink_or_an_unrelated_frame_has_no_weight(middle, stranger):
    assert np.array_equal(middle([VOLUME[0], stranger, *VOLUME[2:]]), middle([VOLUME[0], None, *VOLUME[2:]]))


def test_a_blink_is_not_filled_in_from_its_neighbours(middle, alone):
    assert np.array_equal(middle([*VOLUME[:2], STRANGERS["blink"], *VOLUME[3:]]), alone(STRANGERS["blink"]))


def test_repeats_of_one_frame_are_not_taken_for_new_looks(middle, alone):
    assert error(middle([VOLUME[2]] * 5), TRUTH) < 1.05 * error(alone(VOLUME[2]), TRUTH)


@pytest.mark.parametrize("sigmas", [(1, 0), (1, 1)])
def test_correlated_noise_is_removed(middle, sigmas):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((5, *SHAPE)), (0, *sigmas))
    assert error(middle(CLEAN + 12 * noise / noise.std()), CLEAN) < 5.2


def test_noise_that_grows_with_brightness_is_removed_at_every_brightness(middle):
    frames = CLEAN + 0.002 * CLEAN**2 * np.random.default_rng(0).standard_normal((5, *SHAPE))
    restored = middle(frames)
    for band in (CLEAN < 60, (CLEAN > 100) & (CLEAN < 150), CLEAN > 170):
        assert error(restored[band], CLEAN[band]) < 0.25 * error(frames[2][band], CLEAN[band])


@pytest.mark.parametrize("level", [1, 3, 10])
def test_weak_noise_is_removed_without_the_detail(middle, level):
    frames = CLEAN + level * np.random.default_rng(0).standard_normal((5, *SHAPE))
    assert error(middle(frames), CLEAN) < 0.3 * level


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        (np.uint16, 16, 0),
        (np.uint16, 257, 0),
        (np.int16, 100, -12000),
        (np.int64, 2**40, 0),
        (np.float16, 1, 0),
        (np.float32, 1 / 255, 0),
        (np.float32, 0.2, -90),
        (np.float64, 1e-20, 0),
        (np.float64, 1e30, 0),
    ],
)
def test_dtype_and_scale_do_not_change_the_picture(middle, dtype, gain, offset):
    restored = middle((VOLUME.astype(float) * gain + offset).astype(dtype))
    assert restored.dtype == np.float32
    assert error((restored.astype(float) - offset) / gain, middle(VOLUME)) < 0.02


@pytest.mark.parametrize("settings", [{}, {"intensity": "linear"}])
def test_linear_input_comes_back_linear_and_unbiased(middle, settings):
    intensity = 1e4 * 10 ** (CLEAN / 100)
    restored = middle(intensity * np.random.default_rng(0).exponential(size=(5, *SHAPE)), **settings)
    assert error(np.log10(restored), np.log10(intensity)) < 0.06
    for band in (CLEAN < 60, CLEAN > 100):
        assert np.median(restored[band] / intensity[band]) == pytest.approx(1, abs=0.05)


def test_linear_input_less_a_background_is_still_seen_to_be_linear(middle):
    intensity = 10 ** (CLEAN / 100)
    restored = middle(intensity * np.random.default_rng(0).exponential(size=(5, *SHAPE)) - 3)
    assert error(np.log10(restored + 3), np.log10(intensity)) < 0.06


def test_input_on_a_log_scale_is_not_taken_for_linear(middle):
    assert np.array_equal(middle(VOLUME), middle(VOLUME, intensity="log"))


@pytest.mark.parametrize("share", [0.0005, 0.05])
def test_a_far_off_floor_counts_as_missing(middle, share):
    decibels, zero = VOLUME / 5 + 1, np.random.default_rng(0).random(VOLUME.shape) < share
    restored = middle(np.where(zero, 20 * np.log10(np.finfo(float).eps), decibels))
    assert np.array_equal(restored, middle(np.where(zero, np.nan, decibels)))
    assert error(5 * (restored - 1), TRUTH) < 1.08 * error(middle(VOLUME), TRUTH)


@pytest.mark.parametrize(("level", "hot", "depth"), [(6, 255, 300), (15, 255, 70), (30, 255, 70), (30, 4095, 300)])
def test_hot_pixels_do_not_become_blobs(middle, level, hot, depth):
    frames = np.stack([speckle(CLEAN, np.random.default_rng(seed), level) for seed in range(5)]).astype(np.uint16)
    places = np.s_[20:depth:23, 20:430:53]
    spoilt = frames.copy()
    spoilt[(slice(None), *places)] = hot
    change = middle(spoilt) - middle(frames)
    change[places] = 0
    assert ndimage.uniform_filter(change, 3).max() < 0.3 * level


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("level", [0, 0.01, 0.3, 2])
def test_as_the_noise_goes_to_zero_the_output_goes_to_the_input(name, level, count):
    rows, columns = np.indices(SHAPE)
    depth = rows - 100 - 12 * np.sin(columns / 70)
    sharp = np.array([50.0, 190, 110, 140, 75, 220, 120, 230, 130, 50])[
        np.digitize(depth, [0, 8, 30, 45, 70, 73, 80, 86, 130])
    ]
    sharp[100:200:10, 30:400:10] += 40
    frames = sharp + level * np.random.default_rng(0).standard_normal((count, *SHAPE))
    assert error(retinad.restore(frames, name)[count // 2], sharp) <= level + 1e-3


def test_small_vessels_stay_in_an_en_face_view(middle):
    """Each B-scan has its shadows in other A-scans, as where vessels cross a sparse volume at a slant."""
    shadows = np.zeros((5, 1, SHAPE[1]))
    for place, shadow in enumerate(shadows):
        shadow[0, 20 + 4 * place : -20 : 31] = shadow[0, 21 + 4 * place : -20 : 31] = 1
    lost = 0.2 * shadows * (CLEAN - 52) * (np.arange(SHAPE[0])[:, None] > 130)
    rng = np.random.default_rng(0)
    change = CLEAN - middle([speckle(CLEAN - each, rng, 10) for each in lost])
    assert (change * lost[2]).sum() / np.square(lost[2]).sum() > 0.65
    assert abs((change * lost[1]).sum()) / np.square(lost[1]).sum() < 0.1


def test_the_septa_between_cysts_stay(alone):
    columns = np.arange(SHAPE[1])
    cysts, septa = np.full(SHAPE, 130.0), (columns % 18 < 2) & (abs(columns - 224) < 160)
    cysts[140:180, 60:390] = 40
    cysts[140:180, septa] = 130
    restored = alone(speckled([cysts])[0])
    assert restored[145:175, septa].mean() > 40 + 0.75 * 90


def test_blank_borders_and_saturated_areas_stay_and_do_not_spread(middle):
    frames = VOLUME.copy()
    frames[2, :, :60], frames[2, 250:, 300:], frames[1, :40], frames[3, :, -50:] = 0, 255, 0, 0
    restored = middle(frames)
    assert not restored[:, :60].any()
    assert (restored[250:, 300:] == 255).all()
    assert error(restored[:245, 62:], TRUTH[:245, 62:]) < 1.12 * error(middle(VOLUME)[:245, 62:], TRUTH[:245, 62:])
    assert restored[:80, 60:64].mean() == pytest.approx(TRUTH[:80, 60:64].mean(), abs=4)


@pytest.mark.parametrize("border", [np.s_[:, -9:], np.s_[-6:], np.s_[150:170, 200:220]])
def test_a_small_blank_area_stays(alone, border):
    frame = VOLUME[2].copy()
    frame[border] = 3
    assert (alone(frame)[border] == 3).all()


def test_a_background_clipped_to_black_does_not_hide_the_noise(middle):
    def clipped(frames):
        return np.maximum(frames.astype(float) - 90, 0)

    expected = clipped(speckled([CLEAN] * 40, seed=1)).mean(axis=0)
    frames = clipped(speckled([CLEAN] * 5))
    assert error(middle(frames), expected) < 0.3 * error(frames[2], expected)


def test_nan_and_infinity_stay_local(middle):
    frames = VOLUME.astype(np.float32)
    frames[np.random.default_rng(0).random(frames.shape) < 0.01] = np.nan
    frames[2, 100], frames[1, :, 77], frames[2, 270:, :50] = np.inf, -np.inf, np.nan
    restored = middle(frames)
    assert np.isfinite(restored).all()
    assert error(restored[:260], TRUTH[:260]) < 1.06 * error(middle(VOLUME)[:260], TRUTH[:260])


@pytest.mark.parametrize("place", [1, 2])
def test_a_hot_pixel_costs_no_more_than_the_neighbours(middle, alone, place):
    frames = VOLUME.astype(np.float32)
    frames[place, 300, 20] = 1e6
    assert error(middle(frames)[:260], TRUTH[:260]) < 1.05 * error(alone(VOLUME[2])[:260], TRUTH[:260])


@given(
    arrays.arrays(
        st.sampled_from([np.uint8, np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64]),
        st.tuples(st.integers(1, 4), st.integers(1, 40), st.integers(1, 70)),
    ),
    st.sampled_from(["auto", "log", "linear"]),
)
@pytest.mark.filterwarnings("error")
def test_any_array_gives_finite_pixels(name, frames, intensity):
    restored = retinad.restore(frames, name, axes="zyx", intensity=intensity, threads=1)
    assert restored.shape == frames.shape
    assert np.isfinite(restored).all()


@pytest.mark.filterwarnings("error")
def test_values_too_large_for_the_output_count_as_missing(name):
    frame = np.random.default_rng(0).uniform(0.5, 1.7, (30, 60)) * 1e308
    frame[:3] *= -1
    frame[3, 3] = np.finfo(float).min
    assert np.isfinite(retinad.restore(frame, name, threads=1)).all()


@given(st.integers(1, 3), st.integers(1, 50), st.integers(1, 90))
def test_noise_of_any_size_stays_within_each_frames_range(name, count, rows, columns):
    frames = np.random.default_rng(0).integers(0, 256, (count, rows, columns), np.uint8)
    for restored, frame in zip(retinad.restore(frames, name, axes="zyx", threads=1), frames, strict=True):
        assert frame.min() <= restored.min() <= restored.max() <= frame.max()


@pytest.mark.parametrize("intensity", ["auto", "log", "linear"])
@pytest.mark.parametrize("value", [0, 7, 65535])
def test_constant_frames_stay_constant(name, value, intensity):
    restored = retinad.restore(np.full((3, 30, 50), value, np.uint16), name, intensity=intensity)
    np.testing.assert_allclose(restored, value, rtol=1e-6, atol=1e-6)


def test_an_output_depends_only_on_its_window(name, middle):
    expected = middle(VOLUME)
    kept = expected.copy()
    middle(255 - VOLUME)  # leaves other values in the workspaces
    assert np.array_equal(expected, kept)
    assert np.array_equal(middle(VOLUME), expected)
    assert np.array_equal(retinad.restore([VOLUME[4], *VOLUME, VOLUME[0]], name, threads=3)[3], expected)


def test_the_input_is_not_written_to(middle):
    frames = VOLUME.astype(np.float32)
    middle(frames)
    assert np.array_equal(frames, VOLUME)


def test_the_gauge_reads_the_noise_in_the_inputs_units(name):
    processor = load_processor(name, {})
    frame = 16 * speckled([np.full(SHAPE, 120.0)])[0].astype(np.uint16)
    assert processor.gauges(processor.prepare(frame)) == {"noise_level": pytest.approx(16 * SPECKLE_LEVEL, rel=0.04)}


def test_a_lower_noise_level_removes_less(middle):
    left = [error(middle(VOLUME, noise_level=level), VOLUME[2]) for level in (5, 15, 30)]
    assert left == sorted(left)
    assert left[0] < 0.7 * left[2]


def test_a_lower_noise_level_keeps_more_of_faint_shadows(alone):
    shadows = np.where(np.arange(SHAPE[1]) % 16 < 2, -6.0, 0) * np.ones((SHAPE[0], 1))
    plain, shaded = speckled([CLEAN])[0], speckled([CLEAN + shadows])[0]
    changes = [alone(shaded, noise_level=level) - alone(plain, noise_level=level) for level in (10, 20, 30, 45)]
    kept = [change[shadows < 0].mean() / -6 for change in changes]
    assert kept == sorted(kept, reverse=True)


@pytest.mark.parametrize(("upsample", "factors"), [(2, (1, 2)), (4, (1, 4)), ([2, 2], (2, 2))])
def test_upsampling_keeps_the_samples_in_place_and_beats_repeating_them(name, middle, upsample, factors):
    sparse = VOLUME[:, :: factors[0], :: factors[1]]
    restored, plain = retinad.restore(sparse, name, upsample=upsample)[2], middle(sparse)
    assert np.array_equal(restored[:: factors[0], :: factors[1]], plain)
    assert error(restored, TRUTH) < error(plain.repeat(factors[0], axis=0).repeat(factors[1], axis=1), TRUTH)


@pytest.mark.parametrize(
    "settings", [{"upsample": 0}, {"upsample": (2, 2, 2)}, {"neighbours": -1}, {"noise_level": 0}, {"preset": "slow"}]
)
def test_wrong_settings_are_refused_by_name(name, settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        load_processor(name, settings)


@pytest.mark.parametrize("factor", [1, 2])
def test_the_thesis_preset_despeckles(factor):
    clean = CLEAN[130:178, 60:108]
    frames = speckled([clean] * 2)[:, :, ::factor]
    processor = load_processor("mwnnm", {"preset": "thesis", "noise_level": 40, "upsample": factor})
    restored = processor.restore([None, *map(processor.prepare, frames), None, None])
    assert error(restored, clean) < SPECKLE_LEVEL / (2.7 if factor == 1 else 2.3)
