import numpy as np
import pytest
import score_cones
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree, Voronoi

import retinad
from retinad import quality
from retinad.errors import InputError, UsageError
from retinad.quality import Cones, Zone, find_cones
from retinad.simulate.cones import CONE_WIDTH, draw_spots, pack_cones
from retinad.simulate.split import split_detection

SIDE = 240
ROWS, COLUMNS = np.indices((SIDE, SIDE))
RADIUS = np.hypot(ROWS - SIDE / 2, COLUMNS - SIDE / 2)
both_kinds = pytest.mark.parametrize("detection", ["confocal", "split"])


def noise(shape=(SIDE, SIDE), seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def sites(spacing=8, side=SIDE):
    return pack_cones(np.random.default_rng(1), (side, side), spacing)


def photograph(cones, spacing=8, side=SIDE, detection="confocal", grain=0.1):
    rng, shape = np.random.default_rng(2), (side, side)
    if detection == "split":
        image = split_detection(rng, shape, cones, spacing)
    else:
        image = 0.05 + draw_spots(rng, shape, cones, rng.lognormal(0, 0.3, len(cones)), CONE_WIDTH * spacing)
    image = ndimage.gaussian_filter(image, 0.1 * spacing)
    return image + grain * image.std() * noise(shape)


def dice(found, cones):
    return score_cones.dice(found.positions, cones, found.zones.shape, 0.35)


def statistics(found, pixel_um=None):
    return {name: column.item() for name, column in found.tables(pixel_um)["mosaic"].items()}


def count_in(found, where):
    return where[tuple(np.rint(found.positions).astype(int).T)].sum()


@pytest.fixture(scope="module")
def healthy():
    return photograph(sites())


@pytest.fixture(scope="module")
def whole(healthy):
    return find_cones(healthy)


@pytest.mark.parametrize(
    ("detection", "spacing", "least_dice"),
    [("confocal", spacing, 0.98) for spacing in (3.5, 5, 8, 14, 25)]
    + [("split", 3.5, 0.8), ("split", 5, 0.92), ("split", 8, 0.95), ("split", 14, 0.95), ("split", 25, 0.95)],
)
def test_cones_of_any_spacing_are_found_to_a_fraction_of_a_pixel(detection, spacing, least_dice):
    side = int(20 * spacing)
    cones = sites(spacing, side)
    found = find_cones(photograph(cones, spacing, side, detection), detection=detection)
    assert dice(found, cones) > least_dice
    assert np.median(KDTree(cones).query(found.positions)[0]) < max(0.3, 0.04 * spacing)
    assert found.spectral_spacing == pytest.approx(spacing, rel=0.07)
    assert found.area[1:-1, 1:-1].all()
    assert not found.reason


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("turned", [False, True])
def test_a_split_detector_may_face_any_way(sign, turned):
    cones = sites(12)
    image = sign * photograph(cones, 12, detection="split")
    assert dice(find_cones(image.T if turned else image, detection="split"), cones[:, ::-1] if turned else cones) > 0.95


@both_kinds
def test_the_spacing_follows_an_enlargement(detection):
    image = photograph(sites(), detection=detection)
    small, large = (find_cones(view, detection=detection) for view in (image, ndimage.zoom(image, 1.04)))
    assert large.spacing() / small.spacing() == pytest.approx(1.04, abs=0.005)
    assert large.spectral_spacing / small.spectral_spacing == pytest.approx(1.04, abs=0.005)


def test_the_spacing_may_differ_across_the_image():
    # An exponential map keeps the packing's angles, and stretches its spacing from 4 pixels to 14.
    stretched = 130 * np.exp((sites(8, 500) @ [1j, 1] - 250j) / 260)
    cones, spacings = np.c_[stretched.imag + 150, stretched.real - 125], 8 * abs(stretched) / 260
    rng, sizes = np.random.default_rng(0), np.rint(spacings)
    spots = (
        draw_spots(rng, (300, 300), cones[sizes == s], np.ones(np.sum(sizes == s)), CONE_WIDTH * s) for s in set(sizes)
    )
    assert dice(find_cones(sum(spots) + 0.03 * noise((300, 300))), cones) > 0.98


def test_rods_are_not_counted():
    cones, rods = sites(18, 360), sites(6, 360)
    rods = rods[KDTree(cones).query(rods)[0] > 7]
    image = photograph(cones, 18, 360) + 0.5 * photograph(rods, 6, 360)
    assert dice(find_cones(image), cones) > 0.97


@both_kinds
@pytest.mark.parametrize("blur", [0, 0.6, 1.2, 2.5, 5, (0, 2)])
def test_noise_has_no_cones(detection, blur):
    found = find_cones(ndimage.gaussian_filter(noise((150, 150)), blur), detection=detection)
    assert (found.count, found.area.any()) == (0, False)
    assert "noise" in found.reason


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (ndimage.zoom(noise((60, 60)), 3), "noise"),
        (np.random.default_rng(0).poisson(0.05, (150, 150)), "noise"),
        (ROWS + COLUMNS, "noise"),
        (np.full((30, 30), 7), "flat"),
        (np.zeros((30, 30)), "flat"),
        (np.full((30, 30), np.nan), "too few pixels"),
        (noise((3, 300)), "too few pixels"),
    ],
)
def test_an_image_without_a_mosaic_says_why_in_the_usual_columns(image, cause, whole):
    found = find_cones(image)
    assert found.count == found.density(1) == 0
    assert np.isnan(found.spacing())
    for name, table in found.tables(0.5).items():
        kinds = [(column, values.dtype.kind) for column, values in whole.tables(0.5)[name].items()]
        assert [(column, values.dtype.kind) for column, values in table.items()] == kinds
    assert cause in statistics(found)["reason"]
    assert np.isnan(statistics(found)["unbound_density_per_px2"])


def test_the_network_makes_no_mosaic_of_a_blink():
    assert not find_cones(retinad.restore(ndimage.gaussian_filter(noise(), 0.8)[None], "ao-cnn")[0]).count


@pytest.mark.parametrize("part", [COLUMNS < 100, RADIUS < 60], ids=["side", "middle"])
@pytest.mark.parametrize("grain", [0.1, 1])
def test_a_part_that_is_not_resolved_leaves_the_area(healthy, whole, part, grain):
    found = find_cones(np.where(part, ndimage.gaussian_filter(healthy, 8) + grain * healthy.std() * noise(), healthy))
    assert found.area[ndimage.distance_transform_edt(part) > 8].mean() < 0.05
    assert found.area[ndimage.distance_transform_edt(~part) > 24].mean() > 0.95
    assert found.count == pytest.approx(count_in(whole, found.area), rel=0.02)


@pytest.mark.parametrize(("detection", "grain"), [("confocal", 0.1), ("confocal", 0.5), ("split", 0.1)])
@pytest.mark.parametrize("radius", [20, 60])
def test_a_lesion_stays_in_the_area_and_has_no_cones(detection, grain, radius):
    cones = sites()
    left = cones[np.hypot(*(cones - SIDE / 2).T) > radius]
    found = find_cones(photograph(left, detection=detection, grain=grain), detection=detection)
    assert found.area[1:-1, 1:-1].all()
    assert count_in(found, radius - 4 > RADIUS) <= 2
    assert found.density_map()[SIDE // 2, SIDE // 2] < 0.75 * found.density_map()[20, 20]


@pytest.mark.parametrize("lost_share", [0.05, 0.25, 0.5])
def test_lost_cones_are_not_filled_in(lost_share):
    cones = sites()
    lost = np.random.default_rng(3).random(len(cones)) < lost_share
    found = find_cones(photograph(cones[~lost]))
    assert dice(found, cones[~lost]) > 0.99
    assert np.mean(KDTree(found.positions).query(cones[lost])[0] < 3) < 0.1
    assert found.area.mean() > 0.97


def test_cones_that_survive_in_a_lesion_are_counted():
    cones = sites()
    inside = np.hypot(*(cones - SIDE / 2).T) < 60
    survivors = cones[inside][::15]
    found = find_cones(photograph(np.vstack([cones[~inside], survivors])))
    assert KDTree(found.positions).query(survivors)[0].max() < 1
    assert found.area[RADIUS < 60].all()


def test_a_vessel_leaves_the_area_unless_told_otherwise(healthy, whole):
    distance = np.abs(COLUMNS - 120 - 25 * np.sin(ROWS / 60))
    image = healthy * (1 - 0.9 * np.exp(-((distance / 14) ** 4))) + 0.02 * noise(seed=5)
    found = find_cones(image)
    assert np.mean(found.zones[distance < 10] == Zone.VESSEL) > 0.95
    assert found.density(1) == pytest.approx(whole.density(1), rel=0.02)
    assert statistics(found)["voronoi_area_px2"] == pytest.approx(statistics(whole)["voronoi_area_px2"], rel=0.02)
    assert find_cones(image, exclude_vessels=False).area[1:-1, 1:-1].all()


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_a_ragged_noisy_border_changes_no_density(healthy, whole, filler):
    depth = ndimage.distance_transform_edt((35 + 12 * np.sin(ROWS / 7) < COLUMNS) & (ROWS < 220 - COLUMNS / 8))
    found = find_cones(np.where(depth > 0, 1 + healthy + healthy.std() * np.exp(-depth / 10) * noise(seed=5), filler))
    assert count_in(found, depth == 0) == found.area[depth == 0].sum() == 0
    assert found.density(1) == pytest.approx(whole.density(1), rel=0.02)


def test_a_region_holds_the_same_cones_as_the_whole_image(healthy, whole):
    inside = np.zeros(healthy.shape, bool)
    inside[50:90, 100:160] = True
    for region in (np.s_[50:90, 100:160], inside):
        found = find_cones(healthy, region=region)
        assert (found.area == inside).all()
        assert found.count == count_in(whole, inside)
        assert not KDTree(whole.positions).query(found.positions)[0].any()


def test_a_region_far_from_the_corner_keeps_the_images_coordinates(healthy, whole):
    found = find_cones(np.pad(healthy, ((400, 0), (300, 0)), constant_values=np.nan), region=np.s_[450:600, 350:500])
    assert KDTree(whole.positions + np.array([400, 300])).query(found.positions)[0].max() < 0.5


def test_masked_pixels_are_not_looked_at(healthy):
    first, second = (find_cones(np.where(RADIUS < 40, glare, healthy), mask=RADIUS >= 40) for glare in (0.0, 1e6))
    np.testing.assert_array_equal(first.positions, second.positions)
    assert first.count
    assert not first.area[RADIUS < 40].any()


@settings(max_examples=8)
@given(st.floats(-8, 8), st.floats(-3, 100))
def test_gain_and_offset_change_nothing(healthy, whole, exponent, offset):
    np.testing.assert_allclose(find_cones(10**exponent * (healthy + offset)).positions, whole.positions, atol=0.01)


@settings(max_examples=40)
@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.floats(0, 1),
    st.sampled_from(["confocal", "split"]),
    st.none() | st.floats(0.05, 1.5),
)
@pytest.mark.filterwarnings("error")
def test_any_piece_with_any_holes_gives_cones_in_its_area_or_a_reason(healthy, rows, columns, holes, kind, cutoff):
    piece = np.where(np.random.default_rng(rows).random((rows, columns)) < holes**4, np.nan, healthy[:rows, :columns])
    found = find_cones(piece, cutoff, detection=kind)
    assert count_in(found, found.area) == found.count == len(found.tables()["cones"]["x"])
    assert bool(found.reason) == (found.count == 0)
    assert not found.area[np.isnan(piece)].any()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"detection": "dark field"}, UsageError, "confocal"),
        ({"cutoff": 3}, UsageError, "cutoff"),
        ({"region": np.s_[:999, :]}, InputError, "outside"),
        ({"mask": np.ones((3, 3), bool)}, InputError, "shape"),
    ],
)
def test_a_wrong_option_is_named(healthy, options, error, cause):
    with pytest.raises(error, match=cause):
        find_cones(healthy, **options)


def marked(points, shape=(SIDE, SIDE)):
    return Cones(
        points[((points > 0) & (points < np.subtract(shape, 1))).all(1)], np.full(shape, Zone.MOSAIC, np.uint8)
    )


@pytest.mark.parametrize("squeeze", [1, 2])
def test_the_statistics_of_a_perfect_lattice(squeeze):
    rows, columns = np.indices((40, 40)).reshape(2, -1)
    lattice = np.c_[rows * 75**0.5 / squeeze, 10 * columns + 5 * (rows % 2)] + 2.0
    figures = statistics(marked(lattice, (SIDE // squeeze, SIDE)), (0.5 * squeeze, 0.5))
    assert figures["nearest_neighbour_um"] == pytest.approx(5) == figures["inter_cell_um"]
    assert figures["voronoi_area_um2"] == pytest.approx(25 * 0.75**0.5)
    assert figures["bound_density_per_mm2"] == pytest.approx(46_188, abs=1)
    assert figures["unbound_density_per_mm2"] == pytest.approx(46_188, rel=0.02)
    assert (figures["six_sided_percent"], figures["area_mm2"]) == (100, pytest.approx(0.12**2))


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_the_cells_agree_with_scipys_voronoi(seed):
    cones = marked(np.random.default_rng(seed).uniform(0, SIDE, (80, 2)))
    table, diagram = cones.tables()["cones"], Voronoi(cones.positions)
    assert (np.c_[table["y"], table["x"]] == cones.positions).all()
    for index, region in enumerate(diagram.regions[number] for number in diagram.point_region):
        corners = diagram.vertices[region]
        assert table["bound"][index] == (-1 not in region and (np.abs(corners + 0.5 - SIDE / 2) < SIDE / 2).all())
        if table["bound"][index]:
            pairs = cones.positions[diagram.ridge_points[(diagram.ridge_points == index).any(1)]]
            assert table["inter_cell_px"][index] == pytest.approx(np.linalg.norm(np.diff(pairs, axis=1), axis=2).mean())
            assert table["voronoi_area_px2"][index] == pytest.approx(ConvexHull(corners).volume)
            assert table["sides"][index] == len(region)
    areas = table["voronoi_area_px2"][table["bound"]]
    assert statistics(cones)["voronoi_area_regularity"] == pytest.approx(areas.mean() / areas.std(ddof=1))


def test_a_scale_from_degrees_and_the_length_of_the_eye(whole):
    assert quality.pixel_size_um(582) == 0.5
    assert quality.pixel_size_um(582, axial_length_mm=26.4) == pytest.approx(0.55)
    assert statistics(whole, 0.5)["unbound_density_per_mm2"] == pytest.approx(whole.density(0.5))
    assert np.nanmean(whole.density_map(0.5)) == pytest.approx(whole.density(0.5), rel=0.01)
    for wrong in (lambda: quality.pixel_size_um(0), lambda: whole.tables(-1), lambda: whole.density((1, 2, 3))):
        with pytest.raises(UsageError, match="positive"):
            wrong()


@pytest.mark.parametrize("blank", [False, True])
def test_the_pictures(tmp_path, healthy, blank):
    image = np.where((COLUMNS < 30) | blank, np.nan, healthy)
    found = find_cones(image)
    quality.save_overlay(tmp_path / "dots.png", image, found)
    quality.save_voronoi(tmp_path / "cells.png", image, found)
    quality.save_density_map(tmp_path / "density.png", found, 0.5, title=r"costs $\nothing{$")
    dots, cells, density = (np.asarray(Image.open(tmp_path / f"{name}.png")) for name in ("dots", "cells", "density"))
    centres = tuple(((found.positions + 0.5) * len(dots) / SIDE).astype(int).T)
    assert (dots[centres] == (255, 40, 40)).all()
    red, green, blue = cells[centres].astype(int).T
    assert ((green > red + 30) & (green > blue + 30) == (found.tables()["cones"]["sides"] == 6)).all()
    assert density.shape[1] > 500


def test_the_scores_against_published_marks(data):
    scores = score_cones.mean_score(score_cones.product, data)
    assert scores["confocal"] >= 0.990
    assert scores["split"] >= 0.955
    assert scores["noise"] == 0


def test_a_real_vessel_leaves_the_area_and_a_real_dark_patch_stays(data):
    patch, vessel = (np.asarray(Image.open(data / f"ao-mosaics/{name}-confocal.tif")) for name in ("0069", "0071"))
    assert find_cones(patch).area[230:400, 30:270].all()
    assert (find_cones(vessel).zones[520:600, 232:250] == Zone.VESSEL).all()


def test_raw_frames_of_one_place_agree_without_being_equal(data):
    spacings = [find_cones(frame).spacing() for frame in tifffile.imread(data / "ao-raw-frames.tif")[:4]]
    assert len(set(spacings)) == 4
    assert np.ptp(spacings) < 0.05 * np.mean(spacings)


@both_kinds
@pytest.mark.parametrize("spacing", [5, 8, 14])
def test_a_channel_without_a_name_is_known_by_its_picture(detection, spacing):
    image = photograph(sites(spacing), spacing, detection=detection).T
    mosaic = retinad.process(image, "cones").tables["mosaic"]
    assert (mosaic["detection"][0], mosaic["count"][0]) == (detection, find_cones(image, detection=detection).count)


def test_smeared_cones_and_streaky_noise_are_no_split_detector(healthy):
    assert find_cones(ndimage.gaussian_filter(healthy, (0, 2)), detection="auto").detection == "confocal"
    assert not find_cones(ndimage.gaussian_filter(noise(), (1, 2)), detection="auto").count
