"""MONAI Label's datastore interface over a read-only archive of scans."""

import io
import json
import logging
import os
import shutil
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag

from ...datasets.layouts.directory import LABEL_DATABASE_NAME
from ...errors import BadFileError, SonolesionError
from ...files import compute_file_digest, write_atomically
from ...scans.readers import read_scan
from .archives import Archive, DirectoryArchive
from .database import Label, LabelDatabase
from .dataset import DatalistItem, assign_patients, write_dataset
from .filenames import get_suffix, remove_suffix, sanitize_filename
from .label_volumes import convert_nrrd_scan
from .markups import MARKUPS_SUFFIX
from .series import order_stack
from .submissions import convert_submission, validate_label
from .tracking import LabelTracker
from .viewer_files import ViewerFiles
from .volumes import Volume, open_volume

logger = logging.getLogger(__name__)

FINAL_TAG: str = DefaultLabelTag.FINAL.value
_UPLOAD_PREFIX = "uploaded/"


class ScanStore(Datastore):
    """Every submitted label stays in ``workspace/submitted``, even if it is rejected, replaced or removed.

    Methods without a docstring implement ``Datastore``, which defines their names. A label's id is its scan's id.
    """

    def __init__(self, archive: Archive, workspace: Path) -> None:
        self.workspace, self.upload_directory = workspace, workspace / _UPLOAD_PREFIX
        self.upload_directory.mkdir(parents=True, exist_ok=True)
        self.archives: dict[str, Archive] = {"": archive, _UPLOAD_PREFIX: DirectoryArchive(self.upload_directory)}
        self.database = LabelDatabase(workspace / LABEL_DATABASE_NAME)
        self.tracker = LabelTracker(self.database, self.get_image_version, self.fetch_scan)
        self.viewer_files = ViewerFiles(workspace / ".viewer")
        self._refresh_lock = threading.RLock()  # the scoring thread refreshes too
        self.metadata = {"name": "Ultrasound scans", "description": ""}
        self.refresh()

    def name(self) -> str:
        return self.metadata["name"]

    def set_name(self, name: str) -> None:
        self.metadata["name"] = name

    def description(self) -> str:
        return self.metadata["description"]

    def set_description(self, description: str) -> None:
        self.metadata["description"] = description

    def refresh(self) -> None:
        with self._refresh_lock:
            self.images = {
                prefix + archive_id: (archive, archive_id)
                for prefix, archive in self.archives.items()
                for archive_id in archive.list_ids()
            }
            ids_by_stem: dict[str, list[str]] = {}
            for image_id in self.images:
                ids_by_stem.setdefault(remove_suffix(image_id), []).append(image_id)
            self.ids_by_stem = ids_by_stem
            self.orphaned_labels = self.tracker.reassign_labels(self.images)

    def list_images(self) -> list[str]:
        return list(self.images)

    def _find_ids(self, image_id: str) -> list[str]:
        """Return the full ids that match ``image_id``: an id, one without its extension, or an upload's original id."""
        if image_id in self.images:
            return [image_id]
        upload_stem = _UPLOAD_PREFIX + sanitize_filename(remove_suffix(image_id))
        return self.ids_by_stem.get(image_id) or self.ids_by_stem.get(upload_stem, [])

    def _find_series_ids(self, series_uid: str) -> list[str]:
        archives = self.archives.items()
        return [prefix + scan_id for prefix, archive in archives for scan_id in archive.find_series(series_uid)]

    def _resolve_ids(self, image_id: str) -> list[str]:
        """Return the full id of a scan, or those of a DICOM series. The store is refreshed if nothing matches."""
        if not (self._find_ids(image_id) or self._find_series_ids(image_id)):
            self.refresh()
        if len(matches := self._find_ids(image_id)) > 1:
            raise SonolesionError(f"the id {image_id!r} is ambiguous; expected {' or '.join(matches)}")
        if not (matches := matches or self._find_series_ids(image_id)):
            raise SonolesionError(f"there is no scan with the id {image_id!r}")
        return matches

    def _resolve_id(self, image_id: str) -> str:
        first_id, *other_ids = self._resolve_ids(image_id)
        if other_ids:
            raise SonolesionError(f"{image_id!r} is a series of several scans; expected one scan, such as {first_id}")
        return first_id

    def _resolve_volume(self, image_id: str) -> tuple[list[str], Volume]:
        """Return the full ids of the scans that a viewer displays for ``image_id``, and their volume."""
        paths = {scan_id: self.fetch_scan(scan_id) for scan_id in self._resolve_ids(image_id)}
        volume, scan_ids = open_volume(list(paths.values())), list(paths)
        if len(paths) > 1:
            scan_ids = order_stack(image_id, dict(zip(paths, volume.scans, strict=True)))
            volume = open_volume([paths[scan_id] for scan_id in scan_ids])
        return scan_ids, volume

    def open_volume(self, image_id: str) -> Volume:
        """Return the scan ``image_id``, or the stills of the series with that SeriesInstanceUID."""
        return self._resolve_volume(image_id)[1]

    def get_image_version(self, image_id: str) -> str:
        """Return the version token of the scan whose full id is ``image_id``."""
        archive, archive_id = self.images[image_id]
        return archive.get_version(archive_id)

    def fetch_scan(self, image_id: str) -> Path:
        """Return the source file of a scan."""
        image_id = self._resolve_id(image_id)  # this may replace self.images
        archive, archive_id = self.images[image_id]
        return archive.fetch_scan(archive_id)

    def get_image_uri(self, image_id: str) -> str:
        """Return the file that a client should open. A damaged scan is returned as it is."""
        try:
            return str(self.viewer_files.export_scan(self.open_volume(image_id)))
        except BadFileError:
            return str(self.fetch_scan(image_id))

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_image_uri(image_id)).read_bytes())

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        return self.database.get_image_info(self._resolve_id(image_id))

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        self.database.update_image_info(self._resolve_id(image_id), info)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        with convert_nrrd_scan(Path(image_filename)) as path:
            read_scan(path)
            self.refresh()
            if not self._find_ids(image_id):
                filename = sanitize_filename(remove_suffix(image_id)) + get_suffix(path.name)
                _copy_durably(path, self.upload_directory / filename)
            if compute_file_digest(self.fetch_scan(image_id)) != compute_file_digest(path):
                raise SonolesionError(f"another scan has the id {image_id!r}; upload this scan under a different id")
        self.update_image_info(image_id, image_info)
        return self._resolve_id(image_id)

    def remove_image(self, image_id: str) -> None:
        raise SonolesionError(f"the server never deletes a scan; remove {image_id!r} from the archive instead")

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        tag, timestamp = _normalize_tag(label_tag), time.time_ns()
        directory = self.workspace / "submitted" / sanitize_filename(image_id) / sanitize_filename(tag)
        submitted_path = directory / f"{timestamp}.mask{get_suffix(label_filename)}"
        _copy_durably(Path(label_filename), submitted_path)
        with write_atomically(directory / f"{timestamp}.json") as temporary_path:
            temporary_path.write_text(json.dumps({"image": image_id, "tag": tag, "params": label_info}), "utf-8")
        try:
            labels = self._build_labels(image_id, submitted_path, tag, label_info)
        except SonolesionError as error:
            is_about_label = isinstance(error, BadFileError) and error.path.parent == directory
            cause = f"it {error.cause}" if isinstance(error, BadFileError) and is_about_label else error
            relative_path = self._format_path(submitted_path)
            raise SonolesionError(f"the label was rejected: {cause}. It is stored as {relative_path}") from error
        for scan_id, label in labels.items():
            if label:
                self.database.set_label(label)
            else:
                self.database.delete_label(scan_id, tag)
            self.orphaned_labels.discard((scan_id, tag))
        return next(iter(labels)) if len(labels) == 1 else image_id

    def _build_labels(
        self, image_id: str, submitted_path: Path, tag: str, parameters: dict[str, Any]
    ) -> dict[str, Label | None]:
        """Return the label of each scan of ``image_id``, or None for a still of a series that was not annotated."""
        scan_ids, volume = self._resolve_volume(image_id)
        mask_paths, segment_names = convert_submission(submitted_path, volume, parameters)
        labels: dict[str, Label | None] = dict.fromkeys(scan_ids)
        for scan_id, scan, mask_path in zip(scan_ids, volume.scans, mask_paths, strict=True):
            if mask_path:
                info = validate_label(mask_path, scan, parameters, self.get_label_info(scan_id, tag), segment_names)
                label_path = submitted_path if len(scan_ids) == 1 else mask_path
                info |= {"ts": int(time.time()), "name": label_path.name}
                paths = self._format_path(label_path), self._format_path(mask_path)
                labels[scan_id] = Label(scan_id, tag, *paths, self.tracker.compute_digest(scan_id), info)
        return labels

    def _format_path(self, path: Path) -> str:
        return path.relative_to(self.workspace).as_posix()

    def _get_labels(self, image_id: str) -> dict[str, Label]:
        """Return, by tag, the labels that were drawn on the scan's current pixels."""
        image_id = self._resolve_id(image_id)
        labels = self.database.list_labels(image_id)
        return {label.tag: label for label in labels if self.tracker.is_match(label, image_id)}

    def _get_label(self, image_id: str, tag: str) -> Label | None:
        return self._get_labels(image_id).get(_normalize_tag(tag))

    def _is_current(self, image_id: str, tag: str) -> bool:
        """Return whether the label matched its scan at the last refresh."""
        return image_id in self.images and (image_id, tag) not in self.orphaned_labels

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        if (label := self._get_label(label_id, label_tag)) is None:
            return ""
        paths = self.workspace / label.submitted_path, self.workspace / label.mask_path
        return str(self.viewer_files.export_label(*paths, self.open_volume(label.image_id)))

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO | None:
        return io.BytesIO(Path(uri).read_bytes()) if (uri := self.get_label_uri(label_id, label_tag)) else None

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        return label.info if (label := self._get_label(label_id, label_tag)) else {}

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        if (label := self._get_label(label_id, label_tag)) is None:
            raise SonolesionError(f"{label_id!r} has no label with the tag {label_tag!r}")
        scan = read_scan(self.fetch_scan(label.image_id))
        label.info |= validate_label(self.workspace / label.mask_path, scan, info, {})
        self.database.set_label(label)

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self.database.delete_label(self._resolve_id(label_id), _normalize_tag(label_tag))

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {tag: label.image_id for tag, label in self._get_labels(image_id).items()}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(_normalize_tag(tag), "")

    def get_labeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        return [
            image_id
            for image_id, tag in self.database.list_label_keys()
            if tag == _normalize_tag(label_tag) and self._is_current(image_id, tag)
        ]

    def get_unlabeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        labeled_ids = set(self.get_labeled_images(label_tag))
        return [image_id for image_id in self.images if image_id not in labeled_ids]

    def datalist(self, *, include_boxes: bool = False) -> list[DatalistItem]:
        """Return the final labels. Those that are boxes outline no lesion, so only a detector can train on them."""
        self.refresh()
        items = []
        for label in self.database.list_labels():
            if label.tag != FINAL_TAG or (label.submitted_path.endswith(MARKUPS_SUFFIX) and not include_boxes):
                continue
            if not self._is_current(label.image_id, label.tag):
                logger.warning("Excluded the label of %s: the scan is missing, unreadable or modified", label.image_id)
                continue
            paths = {"image": str(self.fetch_scan(label.image_id)), "label": str(self.workspace / label.mask_path)}
            details = {key: label.info[key] for key in ("diagnosis", "patient") if label.info.get(key)}
            items.append({"id": label.image_id, **paths, "mask_labels": "all", **details})
        return items

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        path = self.workspace / "dataset.zip"
        write_dataset(path, assign_patients(self.datalist(), self.list_images())[:limit_cases])
        return str(path)

    def status(self) -> dict[str, Any]:
        tag_counts = Counter(
            tag for image_id, tag in self.database.list_label_keys() if self._is_current(image_id, tag)
        )
        status = {"total": len(self.images), "completed": tag_counts[FINAL_TAG], "label_tags": tag_counts}
        if self.orphaned_labels:
            status["left_out"] = sorted({image_id for image_id, _ in self.orphaned_labels})
        return status

    def json(self) -> dict[str, Any]:
        self.refresh()
        infos = self.database.get_image_infos()
        objects: dict[str, Any] = {
            image_id: {
                "image": {"ext": get_suffix(image_id), "info": {**infos.get(image_id, {}), "name": image_id}},
                "labels": {},
            }
            for image_id in self.images
        }
        for label in self.database.list_labels():
            if self._is_current(label.image_id, label.tag):
                entry = {"ext": get_suffix(label.submitted_path), "info": label.info}
                objects[label.image_id]["labels"][label.tag] = entry
        return {**self.metadata, "objects": objects}


def _normalize_tag(tag: Any) -> str:
    """Return ``tag``, a string or a ``DefaultLabelTag``, as a string. An empty tag means ``final``."""
    return str(getattr(tag, "value", tag) or FINAL_TAG)


def _copy_durably(source_path: Path, target_path: Path) -> None:
    """Copy a file atomically and ``fsync`` it, so that it survives a crash after the client gets its response."""
    with (
        write_atomically(target_path) as temporary_path,
        temporary_path.open("wb") as target,
        source_path.open("rb") as source,
    ):
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())
