"""Files of the kinds that are easily misread. Each writer returns the scans that its file or folder holds."""

import struct
from dataclasses import dataclass, field
from fractions import Fraction

import av
import formats
import imagecodecs
import numpy as np
import pydicom
import scipy.io
import tifffile
import zarr
from PIL import Image, ImageOps
from pydicom import encaps, uid
from support import frames

SHAPE = (24, 40)
A, B, DEEP = frames(6, 1, SHAPE), frames(6, 2, SHAPE), frames(6, 3, SHAPE, np.uint16) * 4 + 1
COLOUR = frames(3, 4, (3, *SHAPE))
GREY = formats.GREY
CASES = {}


@dataclass
class Expected:
    stack: np.ndarray
    missing: tuple = ()
    spacing_um: tuple = (None, None, None)
    labels: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)  # of its geometry


def case(name, *arguments, **options):
    def register(write):
        CASES[name] = lambda path: write(path, *arguments, **options)
        return write

    return register


def item(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def dicom(path, pixels, syntax=uid.ExplicitVRLittleEndian, encode=None, photometric="MONOCHROME2", bits=None, **tags):
    dataset = item(SOPClassUID=uid.OphthalmicTomographyImageStorage, PatientName=formats.PATIENT, **tags)
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.file_meta.TransferSyntaxUID = syntax
    if encode:
        dataset.PixelData = encaps.encapsulate([bytes(encode(frame)) for frame in pixels], 2 if bits == 12 else 1)
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def positions(depths, **more):
    return [item(PlanePositionSequence=[item(ImagePositionPatient=[1, depth, 2])], **more) for depth in depths]


def ome(**more):
    return {"metadata": {"axes": "ZYX", **more}, **GREY}


@case("series.ome.tif")
def a_picture_and_two_eyes(path):
    picture = frames(1, 5, (96, 160))
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(picture[0], metadata={"Name": "SLO", "PhysicalSizeX": 9, "PhysicalSizeY": 8}, subifds=1)
        tiff.write(picture[0, ::2, ::2], subfiletype=1)
        tiff.write(A, **ome(Name="OD", PhysicalSizeZ=0.1, PhysicalSizeZUnit="mm"))
        tiff.write(B, **ome(Name="OS", PhysicalSizeZ=30), compression="zlib")
    return [
        Expected(picture, spacing_um=(None, 8, 9), labels={"series": "SLO"}),
        Expected(A, spacing_um=(100, None, None), labels={"series": "OD"}),
        Expected(B, spacing_um=(30, None, None), labels={"series": "OS"}),
    ]


@case("two stacks.tif")
def two_stacks(path):
    for stack in (A, B):
        tifffile.imwrite(path, stack, append=True, **GREY)
    return [Expected(A, labels={"series": "1"}), Expected(B, labels={"series": "2"})]


@case("one odd page.tif")
def one_page_of_many_has_another_compression_and_one_another_spacing(path):
    stack = np.concatenate([A, B])
    with tifffile.TiffWriter(path) as tiff:
        for index, frame in enumerate(stack):
            dots, compression = 1000 if index == 4 else 2000, "zlib" if index == 3 else None
            tiff.write(frame, metadata=None, compression=compression, resolution=(dots, dots), resolutionunit=3)
    return [
        Expected(np.delete(stack, 4, 0), (), (None, 5, 5), {"series": "1"}),
        Expected(stack[4:5], (), (None, 10, 10), {"series": "2"}),
    ]


@case("mixed pages.tif", metadata=None)
@case("mixed shaped pages.tif")
def pages_of_two_sizes_and_compressions_with_a_thumbnail(path, **options):
    stack, half = np.concatenate([A, B]), A[:1, ::2, ::2]
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(A[0, ::4, ::4], subfiletype=1, **options)
        for index, frame in enumerate(stack):
            tiff.write(frame, compression="zlib" if index in (2, 5) else None, **options)
        tiff.write(half[0], **options)
    return [Expected(stack, labels={"series": "1"}), Expected(half, labels={"series": "2"})]


def spread_ome(folder, absent=(), companion=False):
    """Six planes in three files."""
    folder.mkdir(exist_ok=True)
    start = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    planes = "".join(
        f'<TiffData FirstZ="{2 * n}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n, name in enumerate("cab")
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="40" SizeY="24" SizeC="1"'
        f' SizeZ="6" SizeT="1" PhysicalSizeZ="7"><Channel ID="Channel:0:0"/>{planes}</Pixels></Image></OME>'
    )
    if companion:
        (folder / "set.companion.ome").write_text(start.format(9) + image)
        image = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:9"/></OME>'
    for n, name in enumerate("cab"):
        if 2 * n not in absent and not (file := folder / f"{name}.ome.tif").exists():
            tifffile.imwrite(file, A[2 * n : 2 * n + 2], description=start.format(n) + image, metadata=None, **GREY)
    return [Expected(A, absent, (7, None, None))]


case("ome in files")(spread_ome)
case("ome without a file", (2, 3))(spread_ome)
case("ome with a companion", companion=True)(spread_ome)


@case("old scanimage.tif", "state.acq.numberOfChannelsSave=1\r", 1)
@case("two-channel scanimage.tif", "state.acq.numberOfChannelsSave=2\r", 2)
@case("scanimage 4.tif", "scanimage.SI4.channelsSave = [1;2]\n", 2)
def scanimage(path, settings, channels):
    with tifffile.TiffWriter(path) as tiff:
        for frame in DEEP:
            tiff.write(frame, description=f"state.configPath=''\r{settings}", metadata=None)
    return [Expected(DEEP.reshape(-1, *[channels] * (channels > 1), *SHAPE))]


@case("imagej part.tif", "images=100\nslices=100", 1)
@case("imagej deflated part.tif", "images=8\nframes=8", 1, "zlib")
@case("imagej hyperstack part.tif", "images=100\nchannels=2\nframes=50\nhyperstack=true", 2)
@case("imagej appended to.tif", "images=2\nslices=2", 1, "zlib")
def imagej_with_another_count(path, counts, channels, compression=None):
    description = f"ImageJ=1.53\n{counts}\nunit=um\nspacing=5\n"
    options = {"metadata": None, "resolution": (0.5, 0.25), "compression": compression}
    tifffile.imwrite(path, A, description=description, **options, **GREY)
    return [Expected(A.reshape(-1, *[channels] * (channels > 1), *SHAPE), spacing_um=(5, 4, 2))]


@case("palette 16.tif", DEEP, np.arange(2**16)[::-1])
@case("deep palette.tif", A, np.arange(256) * 16 + 3)
def grey_palette(path, codes, palette):
    tifffile.imwrite(path, codes, photometric="palette", colormap=np.tile(palette.astype(np.uint16), (3, 1)))
    return [Expected(palette.astype(np.uint16)[codes])]


@case("white is zero.tif")
def white_is_zero(path):
    tifffile.imwrite(path, A, photometric="miniswhite")
    return [Expected(A, more={"inverted_from": 255})]


def turned_picture(path, orientation):
    picture, exif = Image.fromarray(A[0]), Image.Exif()
    exif[274] = orientation
    if path.suffix == ".tif":
        tifffile.imwrite(path, A[0], extratags=[(274, "H", 1, orientation)])
    else:
        picture.save(path, exif=exif)
        picture = Image.open(path).copy()
    picture.info["exif"] = exif.tobytes()
    return [Expected(np.asarray(ImageOps.exif_transpose(picture))[None])]


for _orientation, _ending in enumerate(["tif", "png", "jpg", "tif", "jpg", "tif", "png"], 2):
    case(f"orientation {_orientation}.{_ending}", _orientation)(turned_picture)


@case("two channels last.npy", np.save)
@case("two channels last.tif", lambda path, frame: tifffile.imwrite(path, frame, **GREY))
def two_channels_last(path, save):
    save(path, A[:2].transpose(1, 2, 0))
    return [Expected(A[None, :2])]


@case("animated.png", A)
@case("animated colour.png", COLOUR)
@case("animated with a poster.png", A, poster=True)
def animated(path, stack, poster=False):
    stack = stack.copy()
    stack[1, ..., 5:, :] = stack[0, ..., 5:, :]  # so only a part of this frame is stored
    first, *rest = [Image.fromarray(np.moveaxis(frame, 0, -1) if frame.ndim == 3 else frame) for frame in stack]
    first.save(path, save_all=True, append_images=rest, default_image=poster, duration=40)
    return [Expected(stack[poster:], more={"video": True})]


@case("animated deep.png")
def animated_deep(path):
    path.write_bytes(imagecodecs.apng_encode(DEEP, photometric="gray"))
    return [Expected(DEEP)]


@case("slices", ".IMA", lambda n: {"InstanceNumber": 3 * n + 2}, None)
@case("slices by position", "", lambda n: {"ImagePositionPatient": [0, 0, f"{n / 30 - 0.1:.4f}"]}, 100 / 3)
@case("slices misnumbered", ".x1", lambda n: {"ImagePositionPatient": [n, 0, 0], "InstanceNumber": n * 5 % 7}, 1000)
@case("slices downwards", ".dcm", lambda n: {"ImagePositionPatient": [0, -n, 0], "InstanceNumber": n}, 1000)
def two_dicom_series_with_a_hole_and_a_report(folder, ending, tags, pitch):
    for name, (side, n) in zip(
        "kdhbjaefcig", [(s, n) for s in "RL" for n in range(6) if (s, n) != ("L", 2)], strict=True
    ):
        series = {"SeriesInstanceUID": f"1.2.{ord(side)}", "Laterality": side, "SliceThickness": 0.5}
        dicom(folder / f"{name}{ending}", (A if side == "R" else B)[n], **series, **tags(n))
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", PatientName=formats.PATIENT)
    report.save_as(folder / "report.dcm", implicit_vr=True, enforce_file_format=True)
    spacing_um = (pitch, None, None)
    return [Expected(A, (), spacing_um, {"eye": "OD"}), Expected(B, (2,), spacing_um, {"eye": "OS"})]


@case("slices repeated", lambda n: n // 2, repeats=2)
@case("slices in time", lambda n: n % 3, frames_per_volume=3)
def dicom_positions_that_come_again(folder, depth, **more):
    for n in range(6):
        dicom(folder / f"{9 - n}.dcm", A[n], InstanceNumber=n, ImagePositionPatient=[0, 0, depth(n)])
    return [Expected(A, spacing_um=(1000, None, None), more=more)]


@case("concatenation")
def concatenation(folder):
    for name, first in (("b", 0), ("a", 3)):
        dicom(
            folder / f"{name}.dcm", A[first : first + 3], ConcatenationUID="1.5", ConcatenationFrameOffsetNumber=first
        )
    return [Expected(A)]


@case("shuffled.dcm")
def frames_out_of_place_with_a_time(path):
    order = [3, 0, 5, 1, 4]
    dicom(
        path, A[order], PerFrameFunctionalGroupsSequence=positions(np.divide(order, 8)), FrameTime=20, SliceThickness=1
    )
    return [Expected(A, (2,), (125, None, None), more={"video": False})]


@case("both eyes.dcm")
def both_eyes_in_one_file(path):
    sides = [positions(range(6), FrameAnatomySequence=[item(FrameLaterality=side)]) for side in "RL"]
    dicom(path, np.concatenate([A, B]), PerFrameFunctionalGroupsSequence=sides[0] + sides[1])
    return [
        Expected(stack, spacing_um=(1000, None, None), labels={"series": number, "eye": eye})
        for stack, number, eye in ((A, "1", "OD"), (B, "2", "OS"))
    ]


@case("star.dcm")
def a_star_keeps_its_order(path):
    groups = positions([0, 3, 1, 5, 2, 4])
    for angle, group in enumerate(groups):
        group.PlaneOrientationSequence = [
            item(ImageOrientationPatient=[*np.round([np.cos(angle), np.sin(angle)], 5), 0, 0, 0, 1])
        ]
    dicom(path, A, PerFrameFunctionalGroupsSequence=groups)
    return [Expected(A)]


def lossless_jpeg(frame):
    return imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=12 if frame.itemsize > 1 else 8)


def signed_jpeg(frame):
    return lossless_jpeg(frame.view(np.uint16) & 0xFFF)


@case("jpeg-ls.dcm", DEEP, uid.JPEGLSLossless, imagecodecs.jpegls_encode)
@case("jpeg lossless.dcm", A, uid.JPEGLosslessSV1, lossless_jpeg)
@case("jpeg lossless 12.dcm", DEEP, uid.JPEGLossless, lossless_jpeg, bits=12)
@case("jpeg lossless signed.dcm", DEEP.astype(np.int16) - 500, uid.JPEGLosslessSV1, signed_jpeg, bits=12)
@case("deflated.dcm", DEEP, uid.DeflatedExplicitVRLittleEndian)
@case("implicit.dcm", DEEP, uid.ImplicitVRLittleEndian)
@case("dicom named.img", A)
def compressed_dicom(path, stack, *arguments, **options):
    dicom(path, stack, *arguments, **options)
    return [Expected(stack)]


@case("monochrome1.dcm")
def monochrome1(path):
    dicom(path, DEEP, photometric="MONOCHROME1", bits=12)
    return [Expected(DEEP, more={"inverted_from": 4095})]


@case("gray12.avi", DEEP * 4, "gray12le", "ffv1")
@case("luma10.avi", DEEP, "yuv422p10le", "ffv1")
@case("luma.avi", A, "yuv420p", "rawvideo")
@case("packed luma.avi", A, "yuv422p", "rawvideo", stored="yuyv422")
@case("dropped.avi", A, "gray", "ffv1", missing=(1, 3, 4))
@case("fine clock.avi", A, "gray", "rawvideo", missing=(3,), ticks=20)
def avi(path, stack, layout, codec, stored=None, missing=(), ticks=1):
    with av.open(str(path), "w", format="avi") as container:
        stream = container.add_stream(codec, rate=25 * ticks)
        stream.height, stream.width, stream.pix_fmt = *SHAPE, stored or layout
        for index in sorted(set(range(len(stack))) - set(missing)):
            frame = av.VideoFrame(*SHAPE[::-1], layout)
            for number, plane in enumerate(frame.planes):
                rows = np.frombuffer(plane, stack.dtype).reshape(plane.height, -1)
                rows[:, : plane.width] = 2 ** (frame.format.components[0].bits - 1) if number else stack[index]
            frame.pts, frame.time_base = index * ticks, Fraction(1, 25 * ticks)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return [Expected(stack, missing, more={"interval_s": 0.04})]


@case("bioformats2raw", 2)
@case("bioformats2raw 3.ome.zarr", 3)
def bioformats2raw(path, version):
    wrap = (lambda attributes: {"ome": attributes}) if version == 3 else dict
    root = zarr.create_group(path, zarr_format=version, attributes=wrap({"bioformats2raw.layout": 3}))
    root.create_group("OME")
    axes = [{"name": name, "unit": "micrometer"} for name in "tczyx"]
    for number, stack in enumerate((A, B)):
        scale = [{"type": "scale", "scale": [1, 1, 10 + number, 4, 6]}]
        levels = [{"path": level, "coordinateTransformations": scale} for level in "01"]
        image = root.create_group(str(number), attributes=wrap({"multiscales": [{"axes": axes, "datasets": levels}]}))
        image.create_array("0", data=stack[None, None])
        image.create_array("1", data=stack[None, None, :, ::2, ::2])
    return [Expected(stack, (), (10 + n, 4, 6), {"series": str(n)}) for n, stack in enumerate((A, B))]


@case("two.mat")
def two_variables(path):
    scipy.io.savemat(path, {"left": A.transpose(1, 2, 0), "right": B.transpose(1, 2, 0), "gain": [1, 2]})
    return [Expected(A, labels={"series": "left"}), Expected(B, labels={"series": "right"})]


@case("cube_z.img")
def zeiss(path):
    A.tofile(path)
    return [Expected(A)]


def write_vol(path, stack, pattern=3, patient=b""):
    (count, rows, columns), head = stack.shape, 256 + 4 * stack.shape[2]
    sizes = struct.pack("<12s3i3d2i2d", b"HSF-OCT-103", columns, count, rows, 0.011, 0.12, 0.004, 40, 24, 0.01, 0.02)
    header = (sizes + struct.pack("<id4sQ2i", 30, 0, b"OS", 0, pattern, head)).ljust(140, b"\0") + patient
    start = struct.pack("<12si4di", b"HSF-BS-103", head, 0, 0, 0, 0, 1).ljust(head, b"\0")
    path.write_bytes(header.ljust(2048, b"\0") + B[0].tobytes() + b"".join(start + each.tobytes() for each in stack))


@case("volume.vol", 3, 120)
@case("star.vol", 5, None)
def heidelberg(path, pattern, pitch):
    stack = (A / 255).astype(np.float32)
    stack[1, :3] = np.finfo(np.float32).max
    write_vol(path, stack, pattern, b"M\xfcller")
    return [Expected(np.where(stack > 1, np.nan, stack), (), (pitch, 4, 11), {"eye": "OS"})]


@case("detectors", "f{:03}_{}.png", ("confocal", "split"), "f#_{}")
@case("volumes", "vol{1}_b{0}.tif", (1, 2), "vol{}_b#")
def two_numbered_series_with_a_hole(folder, pattern, keys, name):
    folder.mkdir()
    for key, stack in zip(keys, (A, B), strict=True):
        for n in {*range(6)} - ({3, 4} if stack is B else set()):
            Image.fromarray(stack[n]).save(folder / pattern.format(n + 8, key))
    return [
        Expected(A, labels={"series": name.format(keys[0])}),
        Expected(B, (3, 4), labels={"series": name.format(keys[1])}),
    ]
