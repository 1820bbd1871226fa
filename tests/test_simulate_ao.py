import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, special
from scipy.spatial import KDTree

from retinad.errors import UsageError
from retinad.simulate import ao, optics
from retinad.simulate.cones import cone_spacing_um, healthy_mosaic, pack_cones
from retinad.simulate.optics import MODES, PSF_RADIUS, Rig
from retinad.simulate.photoreceptors import clinical_mosaic

seeds = st.integers(0, 2**32 - 1)


def test_zernike_modes_3_to_44_are_orthonormal_and_in_the_standard_order():
    _, basis = optics.zernike_basis()
    assert [(order * (order + 2) + frequency) // 2 for order, frequency in MODES] == list(range(3, 45))
    np.testing.assert_allclose(basis @ basis.T / basis.shape[1], np.eye(42), atol=0.07)


def test_a_perfect_eye_gives_the_airy_pattern():
    psf = optics.point_spread(optics.defocus(0), 4)
    angle = np.pi * np.hypot(*(np.indices(psf.shape) - PSF_RADIUS)) / 4 + 1e-9
    np.testing.assert_allclose(psf / psf.max(), (2 * special.j1(angle) / angle) ** 2, atol=0.005)


def test_a_small_aberration_lowers_the_peak_as_marechal_predicts():
    perfect, aberrated = (optics.point_spread(optics.defocus(rms), 2.5).max() for rms in (0, 0.07))
    assert aberrated / perfect == pytest.approx(np.exp(-((2 * np.pi * 0.07) ** 2)), abs=0.01)


@given(seeds, st.floats(0, 0.1), st.floats(1, 8))
def test_a_psf_keeps_the_light_and_its_place(seed, rms_waves, core_width):
    psf = optics.point_spread(optics.loop_residual(np.random.default_rng(seed), rms_waves), core_width)
    assert psf.min() >= 0
    assert psf.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(np.subtract(np.unravel_index(psf.argmax(), psf.shape), PSF_RADIUS)).max() <= 1


def test_the_papers_residual_scales_the_modes_as_published():
    rng = np.random.default_rng(0)
    microns = np.array([optics.paper_residual(rng, Rig(wavelength_nm=1000)) for _ in range(2000)])
    assert not microns[:, :3].any()
    np.testing.assert_allclose(microns.std(0)[[6 - 3, 20 - 3, 21 - 3]], [0.0124, 0.0022, 0.013], rtol=0.06)
    assert microns[:, 12 - 3].mean() == pytest.approx(0.0094, rel=0.06)


def test_blur_is_a_convolution():
    rng = np.random.default_rng(0)
    image, psf = rng.random((70, 83), np.float32), optics.point_spread(optics.loop_residual(rng, 0.2), 3)
    np.testing.assert_allclose(optics.blur(image, psf), signal.convolve(image, psf, "valid"), atol=1e-5)


@pytest.mark.parametrize(("eccentricity_mm", "per_mm2"), [(0.3, 54_134), (1.0, 19_532), (2.0, 11_222)])
def test_cone_density_follows_histology(eccentricity_mm, per_mm2):
    mosaic = healthy_mosaic(np.random.default_rng(0), (400, 400), eccentricity_mm, Rig(pixel_um=1)).crop(0, 0, 400)
    assert len(mosaic.cones) / 0.4**2 == pytest.approx(per_mm2, rel=0.03)
    assert mosaic.spacing == cone_spacing_um(eccentricity_mm)


def test_cones_are_drawn_where_the_mosaic_says():
    mosaic = healthy_mosaic(np.random.default_rng(0), (150, 150), 1.0, Rig()).crop(10, 20, 120)
    peaks = np.argwhere(mosaic.image == ndimage.maximum_filter(mosaic.image, 3))
    assert np.quantile(KDTree(peaks).query(mosaic.cones)[0], 0.97) < 1


@settings(max_examples=15)
@given(seeds, st.floats(3, 16))
def test_a_packing_has_no_holes(seed, spacing):
    cones = pack_cones(np.random.default_rng(seed), (90, 260), spacing)
    assert KDTree(cones).query(np.argwhere(np.ones((30, 87))) * 3)[0].max() < 1.3 * spacing


def test_lost_cones_leave_dark_sites():
    mosaics = [clinical_mosaic(np.random.default_rng(seed), (120, 120), 9).crop(0, 0, 120) for seed in range(12)]
    ratios = [
        ndimage.map_coordinates(mosaic.image, mosaic.lost.T).mean()
        / ndimage.map_coordinates(mosaic.image, mosaic.cones.T).mean()
        for mosaic in mosaics
        if len(mosaic.lost)
    ]
    assert len(ratios) >= 4
    assert np.median(ratios) < 0.4


@given(seeds, st.sampled_from([None, Rig(), Rig(850, 7, 0.4), Rig(1060, 5, 2.5)]))
def test_every_exposure_is_a_finite_pair(seed, rig):
    rng = np.random.default_rng(seed)
    for scene, exposure in [(ao.paper_scene, ao.paper_exposure), (ao.clinical_scene, ao.clinical_exposure)]:
        for image in exposure(rng, scene(rng, (100, 112), rig), rig):
            assert (image.shape, image.dtype) == ((52, 64), np.float32)
            assert np.isfinite(image).all()


@pytest.mark.parametrize("optics_of_rig", [(0.79, 6, 0.75), (790, 0, 0.75), (790, 6, 750), (790, 6, float("nan"))])
def test_a_rig_in_the_wrong_units_is_refused(optics_of_rig):
    with pytest.raises(UsageError, match=r"positive|units"):
        Rig(*optics_of_rig)


def test_the_video_is_lazy_seeded_and_moving():
    video = ao.ao_video(10**9, 37, 53, seed=1)
    first, second = next(video), next(video)
    assert (first.shape, first.dtype) == ((37, 53), np.uint16)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(list(ao.ao_video(2, 37, 53, seed=1)), [first, second])
