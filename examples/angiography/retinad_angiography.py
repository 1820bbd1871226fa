"""Speckle-variance angiography: flowing blood changes its speckle between repeats, and still tissue does not."""

import numpy as np
from scipy import ndimage

import retinad


class SpeckleVarianceSettings(retinad.Settings):
    most_shift: int = 12  # rows that the eye may move in depth between repeats


class SpeckleVariance(retinad.Processor):
    settings_type = SpeckleVarianceSettings

    def combine(self, repeats):
        shifts = [self._depth_shift(repeats[0], b_scan) for b_scan in repeats]
        aligned = [
            ndimage.shift(b_scan, (shift, 0), order=0, mode="nearest")
            for b_scan, shift in zip(repeats, shifts, strict=True)
        ]
        variance = np.var(aligned, axis=0)
        motion = {"repeats": len(repeats), "largest_shift": max(map(abs, shifts))}
        return retinad.Output(variance, tables={"bulk_motion": motion}, gauges={"mean_variance": variance.mean()})

    def _depth_shift(self, first, other):
        """The rows by which `other` must move down to match `first` best."""
        first, other, most = first - first.mean(), other - other.mean(), self.settings.most_shift
        return max(range(-most, most + 1), key=lambda shift: np.vdot(first, np.roll(other, shift, axis=0)))
