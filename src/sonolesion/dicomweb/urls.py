"""Parsing of a DICOMweb URL. An error never quotes the URL, which may hold a password or a patient id."""

import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, urlsplit

from ..errors import SonolesionError

_PATH_PATTERN = re.compile(r"(?P<root>.*?)(/studies(/(?P<study_uid>[^/]+))?)?/*")


@dataclass(frozen=True)
class ServiceUrl:
    """A DICOMweb URL without its credentials.

    Attributes:
        root: the URL of the service, such as ``https://pacs.example/dicom-web``.
        host: the host and port, which identify the service in messages.
        study_criteria: the ``KEYWORD=VALUE`` criteria of ``ROOT/studies/UID`` or ``ROOT/studies?KEYWORD=VALUE``.
    """

    root: str
    host: str
    study_criteria: tuple[str, ...]


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.lower().startswith(("http://", "https://"))


def split_url(url: str) -> SplitResult:
    """Return the components of ``url``. Raise :class:`SonolesionError` if it has no valid host or port."""
    try:
        parts = urlsplit(url)
        if is_url(url) and parts.hostname and parts.port != 0 and "@" not in parts.path + parts.fragment:
            return parts
    except ValueError:
        pass
    raise SonolesionError(
        "the DICOMweb URL is malformed; expected http[s]://HOST[:PORT]/PATH, with any credentials in the environment"
    )


def parse_service_url(url: str) -> ServiceUrl:
    parts = split_url(url)
    host = parts.netloc.rpartition("@")[2]
    path = _PATH_PATTERN.fullmatch(parts.path)
    assert path
    if re.search(r"/studies/[^/]+/(series|instances|metadata)", path["root"]):
        raise SonolesionError("the DICOMweb URL names a part of a study; expected ROOT or ROOT/studies/UID")
    criteria = [f"{keyword}={value}" for keyword, value in parse_qsl(parts.query, keep_blank_values=True)]
    if path["study_uid"]:
        criteria.append(f"StudyInstanceUID={path['study_uid']}")
    return ServiceUrl(f"{parts.scheme}://{host}{path['root']}", host, tuple(criteria))
