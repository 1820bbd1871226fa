"""What tifffile would overlook: that a file is cut short, or that its pages differ."""

import struct
from math import prod
from typing import Any
from xml.etree import ElementTree

import tifffile

from retinad.errors import cut_short

DESCRIPTION, RESOLUTIONS = 270, (282, 283)  # tags
DECISIVE = {*range(254, 260), 262, 266, 274, 277, 278, *RESOLUTIONS, 284, 296, 317, 320, 322, 323, 330, 338, 339, 347}


def _end_of_pixels(page: Any) -> int:
    return int(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))


def check_page_chain(tiff: Any) -> None:
    """Only a stray link into the pixels is harmless."""
    last = tiff.pages[len(tiff.pages) - 1].aspage()
    if not last.dataoffsets:
        raise cut_short(f"page {len(tiff.pages)} has no pixels")
    layout, file = tiff.tiff, tiff.filehandle
    file.seek(last.offset)
    (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    file.seek(tags * layout.tagsize, 1)
    (link,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
    if link and link >= _end_of_pixels(last):
        raise cut_short(f"its pages break off after page {len(tiff.pages)}")


def check_ome_description(tiff: Any, series: list[Any]) -> None:
    """It is written last, and without it the pages of several images would be read as one stack."""
    first = tiff.pages.first
    if tiff.is_ome:
        if not series and len(ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")) > 1:
            raise cut_short("its pages do not fit its OME description")
        return
    if "<OME" not in first.description and ".ome." not in tiff.filename.lower():
        return
    tiff.filehandle.seek(first.offset)
    (tags,) = struct.unpack(tiff.tiff.tagnoformat, tiff.filehandle.read(tiff.tiff.tagnosize))
    is_lost = tags > len(first.tags) or (DESCRIPTION in first.tags and not first.description)
    if ("<OME" in first.description and "</OME>" not in first.description) or (
        is_lost and ".ome." in tiff.filename.lower()
    ):
        raise cut_short("its OME description breaks off")


def check_pixels_are_there(tiff: Any, series: list[Any]) -> None:
    """`series` are those that its description gives, if any."""
    first, last = tiff.pages.first, tiff.pages[len(tiff.pages) - 1].aspage()
    ends = [_end_of_pixels(last), last.offset]
    ends += [each.dataoffset + each.nbytes for each in series if is_contiguous(tiff, each)]
    found = sum(each.size for each in series) or len(tiff.pages) * first.size
    promised = (
        tifffile.tifffile.shaped_description_metadata(first.shaped_description)["shape"] if first.is_shaped else ()
    )
    if found < prod(promised) or max(ends) > tiff.filehandle.size:
        raise cut_short("it holds fewer pixels than its header says")
    if max(ends) == tiff.filehandle.size:
        return
    ends += [tag.valueoffset + tag.valuebytecount for page in {first, last} for tag in page.tags]
    spare = tiff.filehandle.size - max(ends)
    if len(tiff.pages) > 1:
        spare -= sum(tag.valuebytecount for tag in last.tags)  # tifffile pads a page's tags so
    if not series and len(tiff.pages) < (tiff.imagej_metadata or {}).get("images", 1) and spare > 16:
        raise cut_short("it holds fewer pixels than its header says")  # a part of a split stack ends with its pages
    if not (first.subifds or last.subifds) and spare >= max(first.nbytes, 1024):
        raise cut_short("it holds more pixels than its header says")


def is_contiguous(tiff: Any, series: Any) -> bool:
    """Whether its pixels are one plain array in this very file."""
    return series.keyframe.parent is tiff and not series.is_multifile and series.dataoffset is not None


def are_pages_alike(tiff: Any) -> bool:
    """Whether every page has the first one's tags for how it is read. tifffile looks at only three of them."""
    layout, file = tiff.tiff, tiff.filehandle
    entry, offset, kinds = struct.Struct(f"{tiff.byteorder}H{layout.tagsize - 2}s"), tiff.pages.first.offset, set()
    for _ in range(len(tiff.pages)):
        file.seek(offset)
        (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
        tags = {code: rest for code, rest in entry.iter_unpack(file.read(count * layout.tagsize)) if code in DECISIVE}
        (offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
        for code in RESOLUTIONS:
            if code in tags and not tiff.is_bigtiff:  # the fraction lies elsewhere
                file.seek(struct.unpack(layout.offsetformat, tags[code][-4:])[0])
                tags[code] = file.read(8)
        kinds.add(tuple(tags.items()))
    return len(kinds) == 1 and not tiff.pages.first.subifds
