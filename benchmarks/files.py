"""The reader and the exports beside each format's own library, and the watched folder.

python benchmarks/files.py [TRIAL...]
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import av
import h5py
import imagecodecs
import numpy as np
import pydicom
import scipy.io
import tifffile
import zarr
from eyepy.io.he.vol_reader import HeVolReader
from harness import COMMAND, RECORD_ONLY, b_scans, daemon_with, run_chosen, scratch, seconds, send, table
from load import BURST, cycled
from PIL import Image, ImageSequence

from retinad.daemon.local import LocalDaemon
from retinad.daemon.sources.finished import stamp_of
from retinad.daemon.sources.taken import Ledger
from retinad.formats.options import ReadOptions
from retinad.store.export import GZIP
from retinad.store.inputs import open_input
from retinad.store.layout import scan_folders

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import formats
import ordinary

WATCH = '[[source]]\npath = "incoming"\n' + RECORD_ONLY


def decode_avi(path, layout=None):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format=layout) for frame in container.decode(video=0)]


def dicom_slices(folder, stack):
    for number, frame in enumerate(stack):
        ordinary.dicom(folder / f"{number}.dcm", frame, SeriesInstanceUID="1.2", InstanceNumber=number)


def heidelberg(path, stack):
    ordinary.write_vol(path, stack.astype(np.float32))


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def matlab_73(path, stack):
    with h5py.File(path, "w") as file:
        file.create_dataset("volume", data=stack.transpose(0, 2, 1), chunks=True, compression="gzip")


BARE = {
    "plain.tif": (formats.LOSSLESS["plain.tif"], tifffile.imread),
    "imagej.tif": (formats.LOSSLESS["imagej.tif"], tifffile.imread),
    "deflate.tif": (formats.tiff(compression="zlib"), tifffile.imread),
    "stack.npy": (np.save, np.load),
    "headerless.raw": (formats.LOSSLESS["headerless.raw"], lambda path: np.fromfile(path, np.uint8)),
    "grey.avi": (formats.avi, decode_avi),
    "mjpeg.avi": (lambda path, stack: formats.avi(path, stack, "mjpeg", "yuvj420p"), decode_avi),
    "grey as rgb.avi": (formats.LOSSLESS["grey as rgb.AVI"], partial(decode_avi, layout="gray")),
    "animated.png": (
        lambda path, stack: path.write_bytes(imagecodecs.apng_encode(stack, photometric="gray", level=1)),
        lambda path: list(map(np.asarray, ImageSequence.Iterator(Image.open(path)))),
    ),
    "volume.vol": (heidelberg, HeVolReader),
    "jpeg-ls.dcm": (
        partial(ordinary.dicom, syntax=pydicom.uid.JPEGLSLossless, encode=imagecodecs.jpegls_encode),
        lambda path: pydicom.dcmread(path).pixel_array,
    ),
    "deflated.dcm": (
        partial(ordinary.dicom, syntax=pydicom.uid.DeflatedExplicitVRLittleEndian),
        lambda path: pydicom.dcmread(path).pixel_array,
    ),
    "slices": (dicom_slices, lambda path: [pydicom.dcmread(file).pixel_array for file in path.iterdir()]),
    "tiffs": (formats.folder_of(".tif"), lambda path: list(map(tifffile.imread, path.iterdir()))),
    "volume.dcm": (formats.dicom, lambda path: pydicom.dcmread(path).pixel_array),
    "v5.mat": (formats.LOSSLESS["v5.mat"], scipy.io.loadmat),
    "v7.3.mat": (matlab_73, lambda path: h5py.File(path)["volume"][:]),
    "array.zarr": (lambda path, stack: zarr.create_array(path, data=stack), lambda path: zarr.open(path)[:]),
    "pngs": (formats.folder_of(".png"), lambda path: [np.asarray(Image.open(file)) for file in path.iterdir()]),
    "jpegs": (formats.folder_of(".jpg"), lambda path: [np.asarray(Image.open(file)) for file in path.iterdir()]),
}


def reading():
    stack, lines = b_scans(128, (496, 768)), ["128 frames of 496x768, CPU time over the bare library's"]

    def read(path):
        with open_input(path, ReadOptions(shape=stack.shape[1:], dtype="uint8")) as frames:
            assert sum(1 for _ in frames) == len(stack)

    with scratch() as folder:
        for name, (write, bare) in BARE.items():
            write(path := folder / name, stack)
            pairs = [(cpu_seconds(partial(read, path)), cpu_seconds(partial(bare, path))) for _ in range(5)]
            ours, theirs = map(min, zip(*pairs, strict=True))
            lines.append(f"  {name}: {ours / theirs:.2f} ({1000 * ours:.0f} ms)")
    return "\n".join(lines)


def zarr_copy(path, stack, **layout):
    zarr.create_array(path, data=stack[:], chunks=(1, *stack.shape[1:]), **layout)


def pngs(folder, stack):
    folder.mkdir()
    for number, frame in enumerate(stack[:]):
        Image.fromarray(frame).save(folder / f"{number}.png", compress_level=1)


PLAIN_EXPORTS = {
    "ome-tiff": lambda path, stack: tifffile.imwrite(path, stack[:], ome=True),
    "zarr2": partial(zarr_copy, zarr_format=2, compressors=GZIP),
    "dicom": lambda path, stack: formats.dicom(path, stack[:]),
    "png": pngs,
    "en-face": lambda path, stack: Image.fromarray(stack[:].mean(axis=1).astype(np.uint8)).save(path, "PNG"),
    "sharded": lambda path, stack: zarr_copy(path, stack, shards=(128, *stack.shape[1:])),
}


def exporting():
    """The command, with its start and its syncs, beside a script that reads the whole array with zarr and writes it."""
    rows = [("Format", "128x640x700: command, script", "1280x640x700: command, script")]
    rows += [[f"`{kind}`"] for kind in PLAIN_EXPORTS]
    for count in (128, 1280):
        with daemon_with(RECORD_ONLY) as daemon:
            send(daemon, b_scans(count, (640, 700)), labels={"eye": "OD"})
            (scan,) = scan_folders(daemon.output)
            for row, (kind, plain) in zip(rows[1:], PLAIN_EXPORTS.items(), strict=True):
                command = [*COMMAND, "export", daemon.output, "-o", daemon.folder / kind, "--format", kind]
                ours = seconds(partial(subprocess.run, command, check=True, capture_output=True))
                theirs = seconds(partial(plain, daemon.folder / f"plain {kind}", zarr.open(scan / "raw.ome.zarr/0")))
                row.append(f"{ours:.1f} s, {theirs:.1f} s")
    return table(*rows)


def pick_up(daemon, number):
    """Seconds from a 64-frame file's last byte until all of it is stored."""
    before = daemon.metric("frames_received_total", source="incoming")
    tifffile.imwrite(daemon.folder / "incoming" / f"volume {number}.tif", b_scans(64))
    return seconds(
        lambda: daemon.wait_for(lambda: daemon.metric("frames_received_total", source="incoming") == before + 64)
    )


def picking_up():
    with daemon_with(WATCH) as daemon:
        slowest = max(pick_up(daemon, number) for number in range(5))
    return f"a finished file of 64 B-scans is stored within {slowest:.2f} s"


def many_known_files():
    frames = b_scans(16, BURST)

    def rate():
        return 3000 / seconds(lambda: send(daemon, cycled(frames, 3000)))

    with scratch() as folder:
        with LocalDaemon(folder, WATCH) as daemon:
            pick_up(daemon, 0)
            without = rate()
        ledger, files = Ledger(daemon.output, folder / "incoming"), {}
        for number in range(100_000):
            file = folder / "incoming" / str(number // 200) / f"{number}.png"
            file.parent.mkdir(exist_ok=True)
            file.touch()
            files[f"{file.parent.name}/{file.name}"] = stamp_of(file)
        ledger.note(files)
        with daemon:
            during = rate()
            time.sleep(3)
            delay = pick_up(daemon, 1)
    return f"{without:.0f} frames a second, and {during:.0f} while 100,000 files are rescanned; pick-up {delay:.2f} s"


if __name__ == "__main__":
    run_chosen([reading, exporting, picking_up, many_known_files], __doc__)
