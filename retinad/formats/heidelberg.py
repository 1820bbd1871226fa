"""Heidelberg's .vol export, through eyepy's description of it. The B-scans are linear floats."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from eyepy.io.he.vol_reader import vol_format

from retinad.arrays import Pixels
from retinad.errors import InputError, cut_short
from retinad.formats.base import FileArray
from retinad.formats.options import ReadOptions
from retinad.formats.sharing import open_buffered
from retinad.frames.geometry import Geometry
from retinad.frames.limits import check_frame
from retinad.frames.sequence import Frames

HEADER_BYTES = 2048
SLO = "slo"
INVALID = 3e38  # the largest float marks a pixel with no measurement
_COUNT, _SLO_SIZE = slice(16, 20), slice(48, 56)
_TIME, _PATIENT = slice(88, 96), slice(104, 258)
_STAR = 5  # a scan pattern whose B-scans are not parallel


def open_vol(path: Path, options: ReadOptions, resources: ExitStack) -> list[Frames]:
    """The fundus picture that locates the B-scans is read only when it is asked for."""
    file = resources.enter_context(open_buffered(path))
    start = bytearray(file.read(HEADER_BYTES))
    if len(start) < HEADER_BYTES:
        raise cut_short("its header breaks off")
    count, (slo_width, slo_height) = int.from_bytes(start[_COUNT], "little"), np.frombuffer(start[_SLO_SIZE], "<u4")
    for field in (_COUNT, _SLO_SIZE, _TIME, _PATIENT):  # so no pixels are read yet, and no name with an umlaut fails
        start[field] = bytes(field.stop - field.start)
    header = vol_format.parse(bytes(start))
    if not header.version.startswith(("HSF-OCT", "ep-v")):
        raise InputError("it is not a Heidelberg .vol export; export the scan as DICOM or TIFF")
    shape, slo_shape = (header.size_y, header.size_x), (int(slo_height), int(slo_width))
    check_frame(shape, np.dtype(np.float32))
    first, stride = HEADER_BYTES + slo_shape[0] * slo_shape[1], header.bscan_hdr_size + 4 * shape[0] * shape[1]
    if path.stat().st_size < first + count * stride:
        raise cut_short(f"it has no room for its {count} B-scans")
    labels = {"eye": header.scan_position} if header.scan_position in ("OD", "OS") else {}

    if options.series == SLO:
        check_frame(slo_shape, np.dtype(np.uint8))
        slo = np.frombuffer(file.read(first - HEADER_BYTES), np.uint8).reshape(slo_shape)
        spacing_um = (None, _micrometres(header.scale_y_slo), _micrometres(header.scale_x_slo))
        return [
            Frames(Geometry(slo_shape, slo.dtype, None, spacing_um), 1, lambda _: slo, False, labels=labels, name=SLO)
        ]

    def read(index: int) -> Pixels:
        stored = FileArray(file, first + index * stride + header.bscan_hdr_size, shape, np.dtype("<f4"))[(slice(None),)]
        return stored if stored.max() < INVALID else np.where(stored < INVALID, stored, np.float32(np.nan))

    between = _micrometres(header.distance) if count > 1 and header.scan_pattern != _STAR else None
    geometry = Geometry(
        shape, np.dtype(np.float32), False, (between, _micrometres(header.scale_y), _micrometres(header.scale_x))
    )
    return [Frames(geometry, count, read, count > 1, labels=labels, preallocatable=True)]


def _micrometres(millimetres: float) -> float | None:
    return 1000 * millimetres if 0 < millimetres < np.inf else None
