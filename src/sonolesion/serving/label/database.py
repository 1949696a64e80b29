"""The server's persistent state: one SQLite file, shared with its training subprocesses."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import wrap_file_errors
from ...files import check_format_version

FORMAT_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 60

# In the stored format, "stamp" is the scan's version token and "doubt" is its uncertainty.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS labels (image, tag, file, mask, digest, info, PRIMARY KEY (image, tag));
CREATE TABLE IF NOT EXISTS images (image PRIMARY KEY, info);
CREATE TABLE IF NOT EXISTS doubts (weights, image, stamp, doubt, PRIMARY KEY (weights, image));
CREATE TABLE IF NOT EXISTS pixels (image PRIMARY KEY, stamp, digest);
PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass
class Label:
    """The current label of one scan under one tag.

    Attributes:
        submitted_path: the file as it was submitted, relative to the workspace.
        mask_path: the file that training reads, by array index: ``submitted_path``, or its conversion.
        pixel_digest: the SHA-256 of the scan's pixels at the time of submission.
        info: the parameters of the submission.
    """

    image_id: str
    tag: str
    submitted_path: str
    mask_path: str
    pixel_digest: str
    info: dict[str, Any]


class LabelDatabase:
    """``labels.sqlite``. Each method opens its own connection, so any thread or process may call it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with wrap_file_errors(path, "cannot be opened"), closing(sqlite3.connect(path)) as connection:
            check_format_version(path, connection.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION)
            connection.executescript(_SCHEMA)

    def _execute(self, statement: str, *parameters: Any) -> list[Any]:
        with (
            wrap_file_errors(self.path, "cannot be queried"),
            closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection,
            connection,
        ):
            return connection.execute(statement, parameters).fetchall()

    def list_labels(self, image_id: str | None = None) -> list[Label]:
        """Return the labels of ``image_id``, or all labels if it is None."""
        if image_id is None:
            rows = self._execute("SELECT * FROM labels")
        else:
            rows = self._execute("SELECT * FROM labels WHERE image = ?", image_id)
        return [Label(*row[:5], info=json.loads(row[5])) for row in rows]  # type: ignore[misc]

    def list_label_keys(self) -> list[tuple[str, str]]:
        """Return the image id and the tag of each label."""
        return self._execute("SELECT image, tag FROM labels")

    def set_label(self, label: Label) -> None:
        columns = label.image_id, label.tag, label.submitted_path, label.mask_path, label.pixel_digest
        self._execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?)", *columns, json.dumps(label.info))

    def delete_label(self, image_id: str, tag: str) -> None:
        self._execute("DELETE FROM labels WHERE image = ? AND tag = ?", image_id, tag)

    def move_label(self, label: Label, image_id: str) -> bool:
        """Assign ``label`` to ``image_id``. Return False if that scan already has a label with the same tag."""
        statement = "UPDATE OR IGNORE labels SET image = ? WHERE image = ? AND tag = ? RETURNING 1"
        return bool(self._execute(statement, image_id, label.image_id, label.tag))

    def get_pixel_digests(self) -> dict[str, tuple[str, str]]:
        """Return, by image id, the version and the pixel digest that each scan had when it was last read."""
        return {image_id: (version, digest) for image_id, version, digest in self._execute("SELECT * FROM pixels")}

    def set_pixel_digest(self, image_id: str, version: str, digest: str) -> None:
        self._execute("REPLACE INTO pixels VALUES (?, ?, ?)", image_id, version, digest)

    def get_image_infos(self) -> dict[str, dict[str, Any]]:
        return {image_id: json.loads(info) for image_id, info in self._execute("SELECT * FROM images")}

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        rows = self._execute("SELECT info FROM images WHERE image = ?", image_id)
        return json.loads(rows[0][0]) if rows else {}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """Apply ``info`` to the stored info as a JSON merge patch."""
        statement = "INSERT INTO images VALUES (?, ?) ON CONFLICT DO UPDATE SET info = json_patch(info, excluded.info)"
        self._execute(statement, image_id, json.dumps(info))

    def get_uncertainties(self, weights_digest: str) -> dict[tuple[str, str], float]:
        """Return the uncertainties that those weights gave, by image id and version."""
        rows = self._execute("SELECT image, stamp, doubt FROM doubts WHERE weights = ?", weights_digest)
        return {(image_id, version): uncertainty for image_id, version, uncertainty in rows}

    def set_uncertainty(self, weights_digest: str, image_id: str, version: str, uncertainty: float) -> None:
        self._execute("REPLACE INTO doubts VALUES (?, ?, ?, ?)", weights_digest, image_id, version, uncertainty)
