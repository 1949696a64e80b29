"""The attributes that a SEG and an SR share: source image, equipment and lesion tracking identifiers."""

import io
import re
from typing import Any

from pydicom import DataElement, Dataset, uid
from pydicom.valuerep import DA, TM, VR

from ... import __version__
from ...findings.model_info import ModelInfo
from ...scans.readers import DicomScan

NO_LESION_LABEL = "No lesion found"

_MAX_LONG_STRING_BYTES = 64  # value representation LO
_MULTIFRAME_CLASSES = (
    uid.UltrasoundMultiFrameImageStorage,
    uid.EnhancedUSVolumeStorage,
    "1.2.840.10008.5.1.4.1.1.3",  # Ultrasound Multi-frame Image Storage (retired)
)
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_TYPE_2_KEYWORDS = ("PatientName", "PatientID", "PatientSex", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_DATE_TIME_KEYWORDS: dict[str, type[DA | TM]] = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
_OPTIONAL_KEYWORDS = (
    "IssuerOfPatientID",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "StudyDescription",
    "Manufacturer",
    "LossyImageCompression",
)


class SourceImage:
    """The scan that derived objects reference, and the model that produced them.

    Args:
        result_key: a digest of the settings that determine the findings. With it, the same source and model always get
            the same UIDs, by which an archive recognizes a repeated result. Without it, the UIDs are random.

    Attributes:
        header: a normalized single-frame header with the scan's identity. highdicom rejects many scanners' headers.
        model_name: the bundle name, truncated to the length of a DICOM long string.
        model_version: the bundle version, truncated likewise.
    """

    def __init__(self, scan: DicomScan, model: ModelInfo, result_key: str | None = None) -> None:
        self.scan = scan
        self.model = model
        self.model_name, self.model_version = _truncate_string(model.bundle), _truncate_string(model.version)
        source_uids = [str(scan.header.get(keyword)) for keyword in _UID_KEYWORDS]
        self._uid_seed = [*source_uids, str(model), result_key or uid.generate_uid()]
        self.header = header = Dataset()
        for keyword in _UID_KEYWORDS + _TYPE_2_KEYWORDS + tuple(filter(scan.header.get, _OPTIONAL_KEYWORDS)):
            setattr(header, keyword, _decode_value(scan.header[keyword]) if keyword in scan.header else None)
        for keyword, value_type in _DATE_TIME_KEYWORDS.items():
            setattr(header, keyword, _normalize_date_time(scan.header.get(keyword), value_type))
        header.PatientName = str(header.PatientName or "")
        header.PatientSex = header.PatientSex if header.PatientSex in ("M", "F", "O") else None
        header.SOPClassUID = uid.UltrasoundImageStorage
        header.Modality = "US"
        header.Rows, header.Columns = scan.shape[1:]

    @property
    def is_multiframe(self) -> bool:
        return self.scan.shape[0] > 1 or self.scan.header.SOPClassUID in _MULTIFRAME_CLASSES

    def derive_uid(self, *names: object) -> str:
        """Return the UID that ``names`` identify among those of this result."""
        return derive_uid(*self._uid_seed, *names)

    def build_series_arguments(self, series_number: int, description: str, *references: str) -> dict[str, Any]:
        """Return the series and equipment arguments of a highdicom constructor.

        Args:
            references: the UIDs of other derived objects that the object references. They distinguish its UIDs.
        """
        numbers = [str(self.scan.header.get(keyword) or "") for keyword in ("SeriesNumber", "InstanceNumber")]
        source_name = f"{'/'.join(numbers)} " if all(re.fullmatch(r"\d{1,9}", text) for text in numbers) else ""
        return {
            "series_instance_uid": self.derive_uid("series", series_number, *references),
            "series_number": series_number,
            "series_description": f"{source_name}{description}, research use only",
            "sop_instance_uid": self.derive_uid("instance", series_number, *references),
            "instance_number": 1,
            "manufacturer": "sonolesion",
            "manufacturer_model_name": self.model_name,
            "software_versions": (__version__, self.model_version, self.model.weights_sha256),
            "device_serial_number": "none",
            "specific_character_set": "ISO_IR 192",
        }

    def get_tracking_identifiers(self, lesion_id: int) -> tuple[str, str]:
        """Return the tracking ID and tracking UID that link a SEG segment to its SR measurement group."""
        return f"Lesion {lesion_id}", self.derive_uid("lesion", lesion_id)

    def encode_dataset(self, derived: Dataset) -> bytes:
        """Return the file content of ``derived``, after restoring the scan's SOP class in each reference to it."""
        if self.scan.header.SOPClassUID != self.header.SOPClassUID:
            for element in derived.iterall():
                if element.keyword == "ReferencedSOPClassUID" and element.value == self.header.SOPClassUID:
                    element.value = self.scan.header.SOPClassUID
        derived.save_as(buffer := io.BytesIO(), enforce_file_format=True)
        return buffer.getvalue()


def derive_uid(*names: object) -> str:
    """Return the same UID for the same ``names``."""
    return uid.generate_uid(entropy_srcs=[f"{name}\n" for name in names])


def find_missing_uids(scan: DicomScan) -> list[str]:
    """Return the keywords of the UIDs that a reference to ``scan`` requires and that its header lacks."""
    return [keyword for keyword in _UID_KEYWORDS if not scan.header.get(keyword)]


def _decode_value(element: DataElement) -> Any:
    """Return the value of ``element`` with all text, at any nesting depth, detached from its character set.

    pydicom decodes sequence items lazily, and would write an undecoded item's bytes into the UTF-8 output unchanged.
    """
    if element.VR == VR.PN and element.VM == 1:
        return str(element.value)
    if element.VR != VR.SQ:
        return element.value
    items = []
    for source_item in element.value:
        items.append(item := Dataset())
        for child in source_item:
            if child.keyword != "SpecificCharacterSet":
                item.add_new(child.tag, child.VR, _decode_value(child))
    return items


def _truncate_string(text: str) -> str:
    return text.encode()[:_MAX_LONG_STRING_BYTES].decode(errors="ignore")


def _normalize_date_time(value: Any, value_type: type[DA | TM]) -> str | None:
    """Remove the separators of ACR-NEMA values such as ``1994.11.05`` and ``11:20:00``. Return None if invalid."""
    text = re.sub(r"\D" if value_type is DA else r"[^\d.]", "", str(value or ""))
    try:
        return text if value_type(text) is not None else None
    except ValueError:
        return None
