"""Association of each label with the pixels that it was drawn on, while scans are moved or replaced."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...errors import SonolesionError
from ...scans.readers import read_scan
from .database import Label, LabelDatabase


class LabelTracker:
    """Matches labels to scans by pixel digest. A scan is read again only after its version has changed.

    Args:
        get_version: maps an image id to the scan's version token.
        get_path: maps an image id to a local file.
    """

    def __init__(
        self, database: LabelDatabase, get_version: Callable[[str], str], get_path: Callable[[str], Path]
    ) -> None:
        self.database, self.get_version, self.get_path = database, get_version, get_path
        self.digest_cache = database.get_pixel_digests()

    def compute_digest(self, image_id: str) -> str:
        """Return the SHA-256 of the scan's pixels, which a change to its header does not affect."""
        version = self.get_version(image_id)
        if image_id not in self.digest_cache or self.digest_cache[image_id][0] != version:
            digest = hashlib.sha256()
            for frame in read_scan(self.get_path(image_id)).frames():
                digest.update(frame.tobytes())
            self.digest_cache[image_id] = version, digest.hexdigest()
            self.database.set_pixel_digest(image_id, *self.digest_cache[image_id])
        return self.digest_cache[image_id][1]

    def is_match(self, label: Label, image_id: str) -> bool:
        """Return whether the scan is readable and has the pixels that ``label`` was drawn on."""
        with suppress(SonolesionError, OSError):
            return self.compute_digest(image_id) == label.pixel_digest
        return False

    def reassign_labels(self, image_ids: Iterable[str]) -> set[tuple[str, str]]:
        """Assign the labels of moved scans to their new ids. Return the image id and tag of each orphaned label.

        Only scans with the same file name or version are candidates, so the archive is not read in full.
        """
        current_ids = set(image_ids)
        previous_versions = {image_id: version for image_id, (version, _) in self.digest_cache.items()}
        unmatched_labels = [
            label
            for label in self.database.list_labels()
            if not (label.image_id in current_ids and self.is_match(label, label.image_id))
        ]
        ids_by_key = defaultdict(list)
        for image_id in sorted(current_ids) if unmatched_labels else []:
            ids_by_key[PurePosixPath(image_id).name].append(image_id)
            with suppress(OSError):
                ids_by_key[self.get_version(image_id)].append(image_id)

        def reassign_label(label: Label) -> bool:
            keys = filter(None, [previous_versions.get(label.image_id), PurePosixPath(label.image_id).name])
            return any(
                self.is_match(label, image_id) and self.database.move_label(label, image_id)
                for key in keys
                for image_id in ids_by_key[key]
            )

        return {(label.image_id, label.tag) for label in unmatched_labels if not reassign_label(label)}
