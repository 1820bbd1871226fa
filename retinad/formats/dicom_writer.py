"""Write B-scans as one multi-frame DICOM file, an Ophthalmic Tomography Image that is marked as derived."""

import json
import struct
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import DataElement
from pydicom.valuerep import format_number_as_ds

from retinad.errors import RetinadError, UsageError
from retinad.formats.writers import Outgoing
from retinad.frames.sequence import Frames
from retinad.version import __version__

SIDES = dict.fromkeys(["od", "r", "re", "right"], "R") | dict.fromkeys(["os", "l", "le", "left"], "L") | {"ou": "B"}
MOST_PIXEL_BYTES = 2**32 - 2
LONGEST_COMMENT = 10_240
_TEXT = ("AE", "CS", "DA", "DS", "DT", "IS", "LO", "LT", "PN", "SH", "ST", "TM", "UI")
_UNKNOWN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("ReferringPhysicianName", "AccessionNumber", "AxialLengthOfTheEye", "HorizontalFieldOfView"),
    *("EmmetropicMagnification", "IntraOcularPressure", "PupilDilated", "PositionReferenceIndicator"),
    *("RefractiveStateSequence", "AcquisitionContextSequence", "LightPathFilterTypeStackCodeSequence"),
)


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _millimetres(micrometres: float) -> str:
    return format_number_as_ds(round(micrometres / 1000, 12))


def checked_tags(frames: Frames, tags: Mapping[str, str]) -> Dataset:
    """The attributes that a user gives by their keywords, such as PatientID, and the eye, which DICOM demands."""
    given = Dataset()
    for keyword, text in (item for item in tags.items() if item[0] != "ImageLaterality"):
        tag = tag_for_keyword(keyword)
        if tag is None or dictionary_VR(tag) not in _TEXT or tag >> 16 in (0x0000, 0x0002, 0x0028):
            raise UsageError(f"{keyword!r} is not a DICOM keyword that can be given, as PatientID and PatientName are")
        try:
            given.add(DataElement(tag, dictionary_VR(tag), text, validation_mode=config.RAISE))
        except (ValueError, OverflowError):
            raise UsageError(f"{text!r} is not valid for {keyword}, whose DICOM type is {dictionary_VR(tag)}") from None
    labelled = (value for key, value in frames.labels.items() if key.lower() in ("eye", "laterality"))
    given.ImageLaterality = SIDES.get(str(tags.get("ImageLaterality") or next(labelled, "")).strip().lower())
    if not given.ImageLaterality:
        raise UsageError("DICOM must name the eye, and no label eye says OD or OS; give --eye OD or --eye OS")
    return given


def _comment(description: dict[str, Any], given: Dataset) -> str:
    """A scan's id and labels often name the subject, so they go along only where the patient is named anyway."""
    is_named = given.get("PatientID") or given.get("PatientName")
    kept = {key: value for key, value in description.items() if is_named or key not in ("scan", "labels")}
    for bulky in ("missing", "steps", "labels", "recipe"):
        if len(json.dumps(kept)) > LONGEST_COMMENT:
            kept.pop(bulky, None)
    return json.dumps(kept)[:LONGEST_COMMENT]


def _header(image: Outgoing, indices: Sequence[int], given: Dataset) -> Dataset:
    geometry, now, side = image.geometry, datetime.now(), given.ImageLaterality
    (between, down, across), bits, organisation = geometry.spacing_um, 8 * geometry.dtype.itemsize, uid.generate_uid()
    eye, index_tag = _code("81745001", "SCT", "Eye"), tag_for_keyword("InStackPositionNumber")
    header = _item(
        **dict.fromkeys(_UNKNOWN),
        **{f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")},
        **{f"Bits{which}": bits for which in ("Allocated", "Stored")},
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        ImageType=["DERIVED", "SECONDARY"],
        Modality="OPT",
        SeriesDescription="Derived by retinad, for research only",
        FrameOfReferenceUID=uid.generate_uid(),
        ImageComments=_comment(image.description, given),
        Manufacturer="retinad",
        ManufacturerModelName="retinad",
        DeviceSerialNumber="none",
        SoftwareVersions=__version__,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        AcquisitionDateTime=f"{now:%Y%m%d%H%M%S}",
        SeriesNumber=1,
        InstanceNumber=1,
        AcquisitionNumber=1,
        AnatomicRegionSequence=eye,
        AcquisitionDeviceTypeCodeSequence=_code("392012008", "SCT", "Optical Coherence Tomography Scanner"),
        DetectorType="INT",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PresentationLUTShape="IDENTITY",
        PixelRepresentation=0,
        HighBit=bits - 1,
        Rows=geometry.shape[0],
        Columns=geometry.shape[1],
        NumberOfFrames=len(indices),
        LossyImageCompression="00",
        BurnedInAnnotation="NO",
        ConcatenationFrameOffsetNumber=0,  # this kind of image demands these three, though it is no concatenation
        InConcatenationNumber=1,
        InConcatenationTotalNumber=1,
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=organisation)],
        DimensionIndexSequence=[
            _item(
                DimensionOrganizationUID=organisation,
                DimensionIndexPointer=index_tag,
                FunctionalGroupPointer=tag_for_keyword("FrameContentSequence"),
            )
        ],
    )
    measures = _item(PixelSpacing=[_millimetres(down), _millimetres(across)]) if down and across else _item()
    shared = _item(
        PixelMeasuresSequence=[measures],
        FrameAnatomySequence=[_item(FrameLaterality=side, AnatomicRegionSequence=eye)],
        PlaneOrientationSequence=[_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    header.SharedFunctionalGroupsSequence = [shared]
    header.PerFrameFunctionalGroupsSequence = []
    for index in indices:
        position = index % (geometry.frames_per_volume or image.length) // geometry.repeats
        place = _item(ImagePositionPatient=[0, 0, _millimetres(position * between)]) if between else _item()
        content = _item(StackID="1", InStackPositionNumber=index + 1, DimensionIndexValues=[index + 1])
        header.PerFrameFunctionalGroupsSequence.append(
            _item(FrameContentSequence=[content], PlanePositionSequence=[place])
        )
    header.update(given)
    return header


def write_dicom(path: Path, image: Outgoing, indices: Sequence[int], given: Dataset) -> None:
    """Frames of 8 or 16 bits, which have these indices. The positions of the others show that they are missing."""
    geometry = image.geometry
    if len(geometry.shape) > 2:
        raise UsageError(f"DICOM holds one channel, and the image has {geometry.shape[0]}; export one with --channel")
    size = len(indices) * geometry.frame_bytes
    if size > MOST_PIXEL_BYTES or max(geometry.shape) >= 2**16:
        raise RetinadError("the image is past DICOM's limit of 4 GiB and 65,535 pixels a side; write it as .ome.tif")
    header = _header(image, indices, given)
    header.ensure_file_meta()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    with path.open("wb") as file:
        header.save_as(file, enforce_file_format=True)
        kind = b"OB" if geometry.dtype.itemsize == 1 else b"OW"
        file.write(struct.pack("<HH2sHI", 0x7FE0, 0x0010, kind, 0, size + size % 2))  # the pixels, a frame at a time
        for _, frame in image.frames:
            file.write(np.ascontiguousarray(frame, geometry.dtype.newbyteorder("<")).data)
        file.write(bytes(size % 2))
