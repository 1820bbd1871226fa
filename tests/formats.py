"""Ways in which labs save one grey uint8 stack of shape (frames, rows, columns)."""

import av
import h5py
import numpy as np
import pydicom
import scipy.io
import tifffile
import zarr
from PIL import Image

PATIENT = "Doe^Jane"


def as_rgb(stack):
    return np.repeat(stack[..., None], 3, -1)


def page_by_page(path, stack, **options):
    for frame in stack:
        tifffile.imwrite(path, frame, append=True, **options)


def pillow_tiff(path, stack):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def avi(path, stack, codec="rawvideo", pixels="gray", palette=None):
    with av.open(str(path), "w", format="avi") as container:
        stream = container.add_stream(codec, rate=25)
        coder = stream.codec_context
        coder.height, coder.width, coder.pix_fmt = *stack.shape[1:3], pixels
        for frame in stack:
            if palette is None:
                picture = av.VideoFrame.from_ndarray(frame, "gray" if frame.ndim == 2 else "rgb24")
            else:
                picture = av.VideoFrame.from_ndarray((frame, palette), "pal8")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def palette_avi(path, stack):
    """The palette runs backwards, so a reader that ignores it gets a negative."""
    palette = np.full((256, 4), 255, np.uint8)
    palette[:, 1:] = np.arange(255, -1, -1)[:, None]
    avi(path, 255 - stack, pixels="pal8", palette=palette)


def dicom(path, stack, compress=False):
    dataset, measures, group = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicTomographyImageStorage
    dataset.PatientName = dataset.PatientID = PATIENT
    measures.PixelSpacing, measures.SpacingBetweenSlices, measures.SliceThickness = [0.004, 0.012], 0.05, 0.015
    group.PixelMeasuresSequence = [measures]
    dataset.SharedFunctionalGroupsSequence = [group]
    dataset.set_pixel_data(stack, "MONOCHROME2", 8 * stack.itemsize)
    if compress:
        dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(path, enforce_file_format=True)


def matlab_73(path, stack):
    with h5py.File(path, "w", userblock_size=512) as file:
        volume = file.create_dataset("volume", data=stack.transpose(0, 2, 1), chunks=(2, 8, 8), compression="gzip")
        volume.attrs["MATLAB_class"] = np.bytes_(stack.dtype.name)


def ome_zarr(path, stack):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("s0", data=stack[None, None], chunks=(1, 1, 2, 8, 8))
    axes = [{"name": name} for name in "tc"] + [{"name": name, "unit": "millimeter"} for name in "zyx"]
    scale = {"type": "scale", "scale": [1, 1, 0.05, 0.004, 0.012]}
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": [scale]}]}]


def folder_of(ending, convert=Image.fromarray):
    def write(path, stack):
        path.mkdir()
        for index, frame in enumerate(stack):
            convert(frame).save(path / f"b-scan {7 + index}{ending}")

    return write


def tiff(**options):
    return lambda path, stack: tifffile.imwrite(path, stack, **options)


GREY = {"photometric": "minisblack"}
OME = {"axes": "ZYX", "PhysicalSizeZ": 50, "PhysicalSizeY": 4, "PhysicalSizeX": 12, "Description": PATIENT}
IMAGEJ = {"imagej": True, "resolution": (1 / 12, 1 / 4), "metadata": {"axes": "ZYX", "spacing": 50, "unit": "um"}}
WITH_SPACING = (
    "spaced.ome.tif",
    "imagej.tif",
    "imagej one page.tif",
    "tomography.dcm",
    "rle.dcm",
    "1.2.840.5",
    "image.ome.zarr",
)
LOSSLESS = {
    "plain.tif": tiff(**GREY, metadata=None),
    "shaped.TIFF": tiff(**GREY),
    "big.tif": tiff(**GREY, bigtiff=True),
    "big-endian.tif": tiff(**GREY, byteorder=">"),
    "deflate tiles.tif": tiff(**GREY, compression="zlib", tile=(16, 16)),
    "spaced.ome.tif": tiff(**GREY, ome=True, metadata=OME),
    "imagej.tif": tiff(**IMAGEJ),
    "imagej one page.tif": tiff(**IMAGEJ, truncate=True, byteorder=">"),
    "appended.tif": page_by_page,
    "lzw.tif": pillow_tiff,
    "grey as rgb.tif": lambda path, stack: tifffile.imwrite(path, as_rgb(stack), photometric="rgb"),
    "stack.npy": np.save,
    "column-major.npy": lambda path, stack: np.save(path, np.asfortranarray(stack)),
    "grey.avi": avi,
    "palette.avi": palette_avi,
    "grey as rgb.AVI": lambda path, stack: avi(path, as_rgb(stack), pixels="bgr24"),
    "ffv1.avi": lambda path, stack: avi(path, stack, "ffv1"),
    "tomography.dcm": dicom,
    "rle.dcm": lambda path, stack: dicom(path, stack, compress=True),
    "1.2.840.5": dicom,
    "v5.mat": lambda path, stack: scipy.io.savemat(path, {"v": stack.transpose(1, 2, 0), "who": PATIENT, "n": 3}),
    "v7.3.mat": matlab_73,
    "headerless.raw": lambda path, stack: stack.tofile(path),
    "array.zarr": lambda path, stack: zarr.create_array(path, data=stack, chunks=(2, 8, 8)),
    "image.ome.zarr": ome_zarr,
    "pngs é 網膜": folder_of(".PNG"),
    "rgba pngs": folder_of(".png", lambda frame: Image.fromarray(frame).convert("RGBA")),
    "palette pngs": folder_of(".png", lambda frame: Image.fromarray(frame).convert("P")),
    "tiffs": folder_of(".tif"),
    "bmps": folder_of(".bmp"),
}
LOSSY = {"jpegs": folder_of(".jpg")}
