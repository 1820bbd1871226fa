"""sparse-code, oct-sparse, fundus-sr and blind-deconv."""

import fundus_sr as protocol
import numpy as np
import pytest
import score_ao
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.linear_model import orthogonal_mp
from support import Sender, cli

import retinad
from retinad.errors import InputError
from retinad.imaging.sparse.dictionaries import patch_dictionary, unit_atoms
from retinad.imaging.sparse.learning import k_svd
from retinad.imaging.sparse.patches import map_patches
from retinad.imaging.sparse.pursuit import Dictionary
from retinad.processors.fundus_sr.model import View
from retinad.processors.fundus_sr.views import register_frames
from retinad.quality import psnr
from retinad.simulate.fundus import fundus_scene
from retinad.simulate.oct import oct_truth, oct_volume

NAMES = ["sparse-code", "oct-sparse", "fundus-sr", "blind-deconv"]
INNER = np.s_[8:-8, 8:-8]


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_pursuit_equals_scikit_learns(seed, count):
    rng = np.random.default_rng(seed)
    dictionary, signals = Dictionary(unit_atoms(rng.normal(size=(70, 32)))), np.float32(rng.normal(size=(5, 1, 32)))
    theirs = orthogonal_mp(dictionary.atoms.T, signals[:, 0].T, n_nonzero_coefs=count).T @ dictionary.atoms
    np.testing.assert_allclose(dictionary.rebuild(dictionary.code(signals, count))[:, 0], theirs, atol=1e-4)


def test_simultaneous_pursuit_finds_the_shared_atoms():
    rng, atoms = np.random.default_rng(0), unit_atoms(np.random.default_rng(1).normal(size=(100, 64)))
    weights = np.float32(rng.normal(size=(1, 5, 3)))
    codes = Dictionary(atoms).code(weights @ atoms[[7, 30, 99]], 6, least_gain=1e-6)
    assert sorted(codes.chosen[0, :3]) == [7, 30, 99] and not codes.coefficients[..., 3:].any()
    np.testing.assert_allclose(codes.coefficients[..., np.argsort(codes.chosen[0, :3])], weights, atol=1e-5)


def test_k_svd_recovers_the_atoms_behind_signals():
    rng = np.random.default_rng(0)
    atoms = unit_atoms(rng.normal(size=(20, 16)))
    signals = np.float32(np.einsum("sk,skp->sp", rng.normal(size=(3000, 2)), atoms[rng.integers(20, size=(3000, 2))]))
    learned = k_svd(signals, unit_atoms(rng.normal(size=(30, 16))), 2, rounds=30).atoms
    assert np.mean(np.abs(learned @ atoms.T).max(axis=0) > 0.99) >= 0.9


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([((8, 8), (8, 8)), ((4, 16), (2, 4))]))
def test_patches_average_back_into_the_image(rows, columns, layout):
    image = np.float32(np.random.default_rng(0).random((rows, columns)))
    np.testing.assert_allclose(map_patches(lambda patches: patches[:, 0], [image], *layout), image, rtol=1e-5)


def test_sparse_code_ranks_the_dictionaries_and_is_exact_with_enough_coefficients():
    image = fundus_scene()[:96, :96]
    scores = {
        kind: psnr(retinad.restore(image, "sparse-code", dictionary=kind), image)
        for kind in ("dct", "nonlinear", "ksvd")
    }
    assert min(scores["nonlinear"], scores["ksvd"]) > scores["dct"] + 1
    np.testing.assert_allclose(
        retinad.restore(image, "sparse-code", dictionary="haar", coefficients=64), image, atol=0.1
    )
    assert len(patch_dictionary("dct", (8, 8))) == 256


@pytest.mark.parametrize("dictionary", ["nonlinear", "ksvd"])
def test_oct_sparse_despeckles_and_ignores_a_blink(dictionary):
    volume, truth = np.stack(list(oct_volume(5, 160, 192))), list(oct_truth(5, 160, 192))[2]
    volume[3] = np.random.default_rng(0).normal(50, 30, volume[3].shape).clip(0, 255)
    restored = retinad.restore(volume[1:4], "oct-sparse", dictionary=dictionary)[1]
    assert psnr(restored, truth, 255) > psnr(volume[2], truth, 255) + 6
    np.testing.assert_array_equal(restored, retinad.restore(volume[1:3], "oct-sparse", dictionary=dictionary)[1])


@given(st.floats(-0.3, 0.3), st.floats(-5, 5), st.integers(2, 4))
def test_spreading_is_the_transpose_of_observing(angle, shift, factor):
    rng = np.random.default_rng(0)
    small, large = np.float32(rng.random((9, 11))), np.float32(rng.random((9 * factor, 11 * factor)))
    view = View(
        small, small, np.array([[np.cos(angle), -np.sin(angle), shift], [np.sin(angle), np.cos(angle), 1]]), factor
    )
    spread = view.spread(small, np.zeros_like(large))
    assert np.vdot(view.observe(large), small) == pytest.approx(np.vdot(large, spread), rel=1e-4)


def test_shift_and_rotation_are_found_to_a_fraction_of_a_pixel():
    frames, _ = protocol.observe(fundus_scene(side=300), (20, 20), 256, blur=0.8)
    for index, motion in register_frames(list(frames[:, None] / 255)).items():
        assert np.degrees(np.arctan2(motion[1, 0], motion[0, 0])) == pytest.approx(-protocol.DEGREES[index], abs=0.05)
        np.testing.assert_allclose(motion @ [*(64 + np.divide(protocol.SHIFTS[index], 2)), 1], [64, 64], atol=0.05)


@pytest.mark.parametrize(
    ("settings", "gain"),
    [({}, 3), ({"prior": "tv"}, 3), ({"prior": "l1"}, 3), ({"blur": "blind"}, 1.5), ({"blur": 0.5}, 3)]
    + [({"method": method}, 1) for method in ("back-projection", "robust", "pocs")],
)
def test_each_method_beats_interpolation(settings, gain):
    cases = [protocol.observe(fundus_scene(), (20, 20), 160, blur=1)]
    assert protocol.score(cases, **settings) > protocol.score(cases, method="interpolation") + gain


@pytest.mark.parametrize("bad", [0, 2])
def test_uneven_light_a_reflection_and_a_bad_frame_are_tolerated(bad):
    frames, truth = protocol.observe(fundus_scene(), (20, 20), 160, blur=1)
    clean = protocol.score([(frames, truth)])
    frames[1:] *= np.linspace(0.6, 1.2, 80, dtype=np.float32)
    frames[3, 30:36, 30:36] = 255
    frames[1][np.add(*np.indices((80, 80))) < 14] = 0  # a corner filled in
    blink = np.random.default_rng(0).normal(20, 3, frames[0].shape)
    assert protocol.score([(np.insert(frames, bad, blink, axis=0), truth)]) > clean - 1.5


def test_colour_and_a_single_frame():
    frames, truth = protocol.observe(fundus_scene(), (20, 20), 160, blur=1)
    colour = retinad.restore(frames[..., None] * [1, 0.5, 0.25], "fundus-sr")
    assert colour.shape == (1, 160, 160, 3)
    np.testing.assert_allclose(4 * colour[0, ..., 2], retinad.restore(frames, "fundus-sr")[0], atol=0.5)
    bicubic, sparse = retinad.restore(frames[0], "fundus-sr", method="bicubic"), retinad.restore(frames[0], "fundus-sr")
    np.testing.assert_allclose(bicubic[::2, ::2], frames[0], rtol=1e-5)
    assert psnr(sparse[INNER], truth[INNER]) > psnr(bicubic[INNER], truth[INNER]) + 1
    with pytest.raises(InputError, match="limit of 100"):
        retinad.restore(np.zeros((101, 8, 8)), "fundus-sr")


def test_blind_deconvolution_gains_from_frames_with_different_blurs():
    truth, rng = fundus_scene(side=128), np.random.default_rng(0)
    blurs = [np.ones((1, 7)), np.ones((7, 1)), np.eye(5)]
    frames = np.stack([ndimage.convolve(truth, blur / blur.sum()) + rng.normal(0, 0.3, truth.shape) for blur in blurs])
    restored = retinad.restore(frames, "blind-deconv", neighbours=1)[1]
    assert psnr(restored[INNER], truth[INNER]) > psnr(frames[1][INNER], truth[INNER]) + 3


@pytest.mark.parametrize("name", NAMES)
def test_odd_input_gives_finite_output_in_its_units(name):
    rng, factor = np.random.default_rng(0), 2 if name == "fundus-sr" else 1
    for shape in [(1, 1, 1), (2, 2, 7), (3, 37, 53)]:
        for value in (0, 4095):
            constant = retinad.restore(np.full(shape, value, np.uint16), name)
            assert constant.shape[1:] == (factor * shape[1], factor * shape[2]) and constant.dtype == np.float32
            np.testing.assert_allclose(constant, value, rtol=1e-4)
        noisy = rng.normal(1e6, 1e4, shape)
        noisy.flat[1::11] = np.nan
        assert retinad.restore(noisy, name).mean() == pytest.approx(1e6, rel=0.03)


def test_the_daemon_and_the_command_give_the_librarys_pixels(make_daemon, tmp_path):
    frames = protocol.observe(fundus_scene(), (20, 20), 128, blur=1)[0]
    routes = "".join(f'[route.{name}]\nprocessor = "{name}"\n' for name in NAMES)
    daemon = make_daemon(more=routes).start()
    with Sender(daemon.address) as sender:
        for name in NAMES:
            sender.send_scan(frames, name, [0, 1, 3], run="r", modality=name, spacing_um=[10, 10])
            sender.ask(run="r", scan=name, end=True)
            daemon.finished(name)
            sender.send_scan(frames, name, [2], run="r")
            (scan,) = daemon.finished(name, frames=4)
            np.testing.assert_array_equal(scan.restored[:], retinad.restore(frames, name))
    (scan,) = daemon.scans("fundus-sr")
    assert (scan.restored.spacing_um, scan.restored.missing) == ((None, 5, 5), [])
    cli("restore", scan.path, "-o", tmp_path / "large.npy", "-p", "fundus-sr")
    cli("reprocess", scan.path)
    cli("verify", daemon.output)
    np.testing.assert_array_equal(np.load(tmp_path / "large.npy"), scan.restored[:])
    np.testing.assert_array_equal(retinad.open_scan(scan.path).results["fundus-sr-2"][:], scan.restored[:])


def test_figures_on_real_fundus_photographs(data):
    several, one = protocol.cases(data, blur=1), protocol.cases(data, blur=1, noise_of=lambda _: 0)
    assert protocol.score(several) >= protocol.score(several, method="interpolation") + 3
    assert protocol.score(one, method="sparse") >= protocol.score(one, method="bicubic") + 1
    for _, truth in several:
        dct, nonlinear = (retinad.restore(truth, "sparse-code", dictionary=kind) for kind in ("dct", "nonlinear"))
        assert psnr(nonlinear, truth) >= psnr(dct, truth) + 1


def test_figures_on_real_mosaics(data):
    rng, dice = np.random.default_rng(0), []
    for image, marks in list(score_ao.mosaics(data))[::3]:
        blurred = score_ao.degrade(image, rng)[0]
        found = map(score_ao.find_cones, (blurred, retinad.restore(blurred, "blind-deconv")))
        dice.append([score_ao.agreement(cones, marks, image.shape)[0] for cones in found])
    assert np.diff(np.mean(dice, axis=0)) > 0.02
