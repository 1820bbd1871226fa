"""Recompute tables 3.1, 3.2 and 3.4 of Thapa (2015), plot PSNR and SSIM against L, and time the pursuit.

RETINAD_DATA=... python benchmarks/dictionaries.py [PLOT.png]
"""

import sys

import numpy as np
import tifffile
from fundus_sr import CROPS, photograph
from harness import DATA, seconds
from matplotlib.figure import Figure
from sklearn.linear_model import orthogonal_mp_gram

import retinad
from retinad.imaging.sparse import dictionaries
from retinad.imaging.sparse.patches import sample_patches
from retinad.imaging.sparse.pursuit import Dictionary
from retinad.quality import psnr, ssim

t = np.linspace(-5, 5, 64)
WAVE = 2 * np.pi * 5 * t
ATOMS = {
    "DCT": dictionaries.cosines(64),
    "phase-added DCT": dictionaries.cosines(64, phases=5),
    "DCT+polynomials": np.vstack([dictionaries.cosines(64), dictionaries.polynomials(64)]),
    "Haar": dictionaries.haar(64),
    "nonlinear": dictionaries.nonlinear(64),
}
TABLES = {  # each signal, and the mean squared errors that the thesis prints
    ("3.1", "DCT", "phase-added DCT"): {
        "y1": (5 * np.cos(WAVE), 0.0143, 0.0133),
        "y2": (5 * np.cos(WAVE + np.pi / 2), 5.2490, 0.0129),
        "y3": (5 * np.cos(WAVE + np.pi / 3), 2.4202, 0.0123),
        "y4": (5 * np.cos(WAVE + 3 * np.pi / 2), 2.5215, 0.0129),
    },
    ("3.2", "DCT", "DCT+polynomials"): {
        "y5": (5 * np.cos(WAVE), 0.0954, 0.0954),
        "y6": (5 * t**2 + 5 * np.cos(WAVE), 47.69, 0.2970),
        "y7": (t**4 - 2 * t**2 + t, 2498.50, 21.6205),
    },
    ("3.4", "DCT", "Haar", "nonlinear"): {
        "y8": (np.cos(7 * t), 0.0082, 0.27, 0.0011),
        "y9": (2 * t**2 + 5 * np.cos(WAVE), 18.31, 57.77, 0.4618),
        "y10": (t**3 + 2 * t + 5 * np.cos(WAVE), 45.09, 126.77, 4.911),
    },
}
KINDS, COUNTS = ("dct", "haar", "nonlinear", "ksvd"), range(3, 31, 3)


def print_tables():
    for (number, *names), signals in TABLES.items():
        print(f"Table {number}, MSE with 3 coefficients: here (printed)\n    ", *(f"{name:>22}" for name in names))
        for label, (signal, *printed) in signals.items():
            cells = []
            for name, theirs in zip(names, printed, strict=True):
                dictionary = Dictionary(dictionaries.unit_atoms(ATOMS[name]))
                rebuilt = dictionary.rebuild(dictionary.code(np.float32([[signal]]), 3))
                cells.append(f"{f'{np.mean((rebuilt - signal) ** 2):.4f} ({theirs})':>22}")
            print(f"{label:4}", *cells)


def images(data):
    fundus = {name: photograph(data, name)[top:, left:][:256, :256] for name, (top, left) in list(CROPS.items())[:2]}
    averages = {subject: tifffile.imread(data / "oct-duke2013" / subject / "average.tif") for subject in ("03", "08")}
    return {f"fundus {name}": image for name, image in fundus.items()} | {
        f"OCT {subject}": image[100:356, 320:576] for subject, image in averages.items()
    }


def plot(path):
    figure = Figure((15, 7), layout="constrained")
    for (top, bottom), (name, image) in zip(figure.subplots(2, 4).T, images(DATA).items(), strict=True):
        for kind in KINDS:
            rebuilt = [retinad.restore(image, "sparse-code", dictionary=kind, coefficients=count) for count in COUNTS]
            scores = [psnr(each, image, 255) for each in rebuilt]
            top.plot(COUNTS, scores, label=kind)
            bottom.plot(COUNTS, [ssim(each, image, 255) for each in rebuilt])
            print(f"{name}, {kind}: {scores[1]:.2f} dB at L = 6")
        top.set(title=name, ylabel="PSNR, dB")
        bottom.set(xlabel="L", ylabel="SSIM")
        top.legend()
    figure.savefig(path)


def time_pursuit():
    patches = sample_patches([np.float32(next(iter(images(DATA).values())))], (8, 8), 4000)
    dictionary = Dictionary(dictionaries.patch_dictionary("dct", (8, 8)))
    atoms, signals = dictionary.atoms.astype(float), patches[:, 0].astype(float)

    def ours():
        return dictionary.rebuild(dictionary.code(patches, 6))[:, 0]

    def theirs():
        return orthogonal_mp_gram(atoms @ atoms.T, atoms @ signals.T, n_nonzero_coefs=6).T @ atoms

    errors = " and ".join(f"{np.sqrt(np.mean((rebuild() - signals) ** 2)):.5f}" for rebuild in (ours, theirs))
    print(f"OMP: {seconds(theirs, 3) / seconds(ours, 3):.0f} times scikit-learn's speed; RMS residuals {errors}")


if __name__ == "__main__":
    print_tables()
    plot(sys.argv[1] if len(sys.argv) > 1 else "dictionaries.png")
    time_pursuit()
