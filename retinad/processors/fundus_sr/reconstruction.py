"""The reconstruction-based methods of section 6.2. Each takes the views and the blur, and gives the large image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from scipy import fft
from scipy.interpolate import griddata

from retinad.arrays import Image
from retinad.imaging.blur import blurred, blurred_back
from retinad.imaging.planes import white_noise_level
from retinad.processors.fundus_sr.model import View

Prior = Literal["tv", "l1", "sar"]
ITERATIONS = 6
MAP_ROUNDS, MAP_STEPS = 4, 4
_TILE, _TILE_MARGIN = 128, 12
_FREQUENCIES = 48  # a side of the grid on which the prior's strength is worked out
_LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32)


def _fused(views: Sequence[View], values: Sequence[Image]) -> Image:
    total, weights = np.zeros((2, *views[0].large_shape), np.float32)
    for view, value in zip(views, values, strict=True):
        total += view.reach * view.enlarged(value)
        weights += view.reach
    return np.asarray(total / weights)


def _errors(views: Sequence[View], blur: Image, large: Image) -> list[Image]:
    seen = blurred(large, blur)
    return [(view.pixels - view.observe(seen)) * view.trust for view in views]


def mean_enlargement(views: Sequence[View]) -> Image:
    """The mean of the registered frames, each interpolated bicubically. The iterative methods start from it."""
    return _fused(views, [view.pixels for view in views])


def interpolate(views: Sequence[View], blur: Image) -> Image:
    """The "Fourier" method of section 6.4: a piecewise cubic through all registered samples, noise, blur and all."""
    large = mean_enlargement(views)
    if len(views) == 1:
        return large
    places = np.concatenate([view.places()[view.trust > 0] for view in views])
    values = np.concatenate([view.pixels[view.trust > 0] for view in views])
    for top in range(0, len(large), _TILE):  # a triangulation of everything at once would take gigabytes
        band = np.flatnonzero(np.abs(places[:, 0] - top - _TILE / 2) < _TILE / 2 + _TILE_MARGIN)
        for left in range(0, large.shape[1], _TILE):
            near = band[np.abs(places[band, 1] - left - _TILE / 2) < _TILE / 2 + _TILE_MARGIN]
            tile = large[top : top + _TILE, left : left + _TILE]
            through = griddata(places[near] - (top, left), values[near], tuple(np.indices(tile.shape)), "cubic")
            np.copyto(tile, through, where=np.isfinite(through), casting="same_kind")
    return large


def back_project(views: Sequence[View], blur: Image, start: Image | None = None) -> Image:
    """Irani and Peleg: add the interpolated errors of the simulated frames, again and again."""
    large = mean_enlargement(views) if start is None else start
    for _ in range(ITERATIONS):
        large = large + blurred_back(_fused(views, _errors(views, blur, large)), blur)
    return large


def robust(views: Sequence[View], blur: Image) -> Image:
    """Zomet et al.: back-projection with the median of the frames' errors in place of their mean."""
    large = mean_enlargement(views)
    for _ in range(ITERATIONS):
        errors = [view.enlarged(error) for view, error in zip(views, _errors(views, blur, large), strict=True)]
        large += blurred_back(np.median(errors, axis=0), blur) / 2  # a whole step lets the median wander
    return large


def project_onto_sets(views: Sequence[View], blur: Image) -> Image:
    """Stark and Oskoui: move to the images that fit each frame to within its noise, and to those of bounded value."""
    large, slack = mean_enlargement(views), white_noise_level(views[0].pixels)
    lowest, highest = float(large.min()), float(large.max())
    bounds = lowest - 0.2 * (highest - lowest), highest + 0.2 * (highest - lowest)
    aliases = _power(blur, views[0].factor * _FREQUENCIES).reshape((views[0].factor, _FREQUENCIES) * 2)
    step = 1 / float(aliases.mean(axis=(0, 2)).max())  # the largest that overshoots at no frequency
    for _ in range(ITERATIONS):
        for view in views:
            (error,) = _errors([view], blur, large)
            excess = error - np.clip(error, -slack, slack)
            large = np.clip(large + blurred_back(view.spread(step * excess, np.zeros_like(large)), blur), *bounds)
    return large


def _power(taps: Image, side: int) -> Image:
    return np.asarray(np.square(np.abs(fft.fft2(taps, (side, side)))))


def _differences(large: Image) -> list[Image]:
    return [np.diff(large, axis=0, append=large[-1:]), np.diff(large, axis=1, append=large[:, -1:])]


def _prior_at(prior: Prior, large: Image) -> tuple[Callable[[Image], Image], Image]:
    """The prior as a quadratic form that touches it at `large`, and that form's mean spectrum."""
    if prior == "sar":

        def curvature(image: Image) -> Image:
            return blurred(blurred(image, _LAPLACIAN), _LAPLACIAN)

        return curvature, _power(_LAPLACIAN, _FREQUENCIES)
    squares = [np.square(difference) for difference in _differences(large)]
    squares = [squares[0] + squares[1]] if prior == "tv" else squares
    weights = [1 / np.sqrt(square + 0.5 * square.mean() + 1e-20) for square in squares]
    down, across = (weight / weights[0].mean() for weight in (weights[0], weights[-1]))

    def variation(image: Image) -> Image:
        first, second = _differences(image)
        return np.asarray(
            -np.diff(first * down, axis=0, prepend=np.float32(0))
            - np.diff(second * across, axis=1, prepend=np.float32(0))
        )

    return variation, np.sqrt(_power(_LAPLACIAN, _FREQUENCIES))


def maximum_a_posteriori(views: Sequence[View], blur: Image, prior: Prior) -> Image:
    """Equation 6.3. Each frame's noise and the prior's strength are estimated along with the image, by evidence."""
    large = mean_enlargement(views)
    samples = sum(float(view.trust.sum()) for view in views)
    seen_power = _power(blur, _FREQUENCIES) * samples / large.size
    weights, strength, errors = [1.0] * len(views), 0.02, _errors(views, blur, large)

    def back(values: Iterable[Image]) -> Image:
        total = np.zeros_like(large)
        for view, weight, value in zip(views, weights, values, strict=True):
            view.spread(value * np.float32(weight), total)
        return blurred_back(total, blur)

    def normal(image: Image) -> Image:
        seen = blurred(image, blur)
        return back(view.observe(seen) * view.trust for view in views) + np.float32(strength) * form(image)

    for _ in range(MAP_ROUNDS):
        form, spectrum = _prior_at(prior, large)
        large = _conjugate_gradients(normal, back(errors) - np.float32(strength) * form(large), large)
        errors = _errors(views, blur, large)
        misfits = [_dot(error, error) for error in errors]
        variances = np.array([misfit / (view.trust.sum() + 1) for misfit, view in zip(misfits, views, strict=True)])
        weights = np.minimum(1, 1.5 * np.median(variances) / (variances + 1e-20) + 1e-3).tolist()
        determined = large.size * float(np.mean(seen_power / (seen_power + strength * spectrum + 1e-20)))
        noise = float(np.dot(weights, misfits)) / max(samples - determined, 0.05 * samples)
        strength = float(np.clip(noise * determined / (_dot(large, form(large)) + 1e-20), 1e-4, 10))
    return large


def _dot(first: Image, second: Image) -> float:
    return float(np.einsum("ij,ij->i", first, second).sum(dtype=float))


def _conjugate_gradients(normal: Callable[[Image], Image], residual: Image, large: Image) -> Image:
    direction, size = residual, _dot(residual, residual)
    for _ in range(MAP_STEPS):
        moved = normal(direction)
        if size < 1e-20 or (bend := _dot(direction, moved)) <= 0:
            break
        large, residual = large + size / bend * direction, residual - size / bend * moved
        size, before = _dot(residual, residual), size
        direction = residual + size / before * direction
    return large
