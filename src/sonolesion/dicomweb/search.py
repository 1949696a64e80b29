"""A complete listing of an archive's instances by QIDO-RS, also from a server that caps its searches.

A standard server caps each page, so paging reaches the end. Orthanc caps the whole search without any indication:
``LimitFindInstances`` for instances and ``LimitFindResults`` for series. The first cap is detected from each series'
instance count, and the second by narrower searches that return more series.
"""

import logging
import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dicomweb_client import DICOMwebClient
from pydicom.datadict import tag_for_keyword

from ..errors import SonolesionError
from .study_filter import VERIFIED_KEYWORDS, Query, contradicts_query, parse_date, parse_date_range
from .transport import DicomWebError, Transport

logger = logging.getLogger(__name__)

PAGE_SIZE = 200
"""The largest ``limit`` that Azure's DICOM service accepts."""

type _Attributes = dict[str, str]
type _Results = dict[tuple[str, ...], _Attributes]  # by the UIDs of the study, the series and any instance

_INSTANCE_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_SERIES_KEYWORDS = _INSTANCE_KEYWORDS[:2]
_COUNT_KEYWORD = "NumberOfSeriesRelatedInstances"
_TAGS = {
    keyword: f"{tag_for_keyword(keyword):08X}"
    for keyword in (*_INSTANCE_KEYWORDS, *VERIFIED_KEYWORDS, _COUNT_KEYWORD, "InstanceNumber", "Modality")
}
_SAFE_UID_PATTERN = re.compile(r"[0-9A-Za-z][0-9A-Za-z._-]{0,127}")  # some anonymizers write letters


@dataclass(frozen=True)
class Instance:
    """The identity of a stored instance. Each UID is safe as a file name and as a URL path segment."""

    study_uid: str
    series_uid: str
    uid: str
    number: int = 0


def search_instances(transport: Transport, query: Query) -> list[Instance]:
    """Return every instance of the series that match ``query``, which includes ``Modality``.

    Raises:
        SonolesionError: a request failed, or the server ignored a criterion or withholds a part of the results.
    """
    series = _search_series(transport, query)
    instances = _search_pages(transport, DICOMwebClient.search_for_instances, query)
    if any(key[:2] not in series for key in instances):  # a series that arrived between the two searches
        series = _search_series(transport, query)
        if any(key[:2] not in series for key in instances):
            raise _build_cap_error(transport)
    instances_by_series: dict[tuple[str, ...], _Results] = defaultdict(dict)
    for key, attributes in instances.items():
        instances_by_series[key[:2]][key] = attributes
    for key, attributes in series.items():
        expected_count = _parse_integer(attributes[_COUNT_KEYWORD])
        if not expected_count or len(instances_by_series[key]) < expected_count:
            instances |= _list_series_instances(transport, key, expected_count)
    return [
        Instance(study_uid, series_uid, uid, _parse_integer(attributes["InstanceNumber"]))
        for (study_uid, series_uid, uid), attributes in instances.items()
    ]


def search_series_instances(transport: Transport, study_uid: str, series_uid: str) -> _Results:
    """Return the search results for the instances of one series, which may not exist."""
    try:
        return _search_pages(transport, DICOMwebClient.search_for_instances, {}, (study_uid, series_uid))
    except DicomWebError as error:
        if error.status != 404:
            raise
    return {}


def _list_series_instances(transport: Transport, series_key: tuple[str, ...], expected_count: int) -> _Results:
    study_uid, series_uid = series_key
    instances = search_series_instances(transport, study_uid, series_uid)
    # Exactly one full page may mean that the server ignores the offset. The metadata is slow, but has no cap.
    if len(instances) < expected_count or len(instances) == PAGE_SIZE:
        items = transport.send_request(
            "metadata", lambda client: client.retrieve_series_metadata(study_uid, series_uid)
        )
        instances |= _index_results(map(_read_attributes, items), _INSTANCE_KEYWORDS)
    return instances


def _search_series(transport: Transport, query: Query) -> _Results:
    series = _search_pages(transport, DICOMwebClient.search_for_series, query)
    suspected_cap = len(series)
    if not series or _has_series_at_offset(transport, suspected_cap):
        return series
    is_complete = _add_series_by_date(transport, query, series, suspected_cap)
    if not is_complete and (len(series) > suspected_cap or _has_unlisted_series(transport, query, series)):
        raise _build_cap_error(transport)
    return series


def _has_series_at_offset(transport: Transport, offset: int) -> bool:
    """Return whether an unfiltered search reaches ``offset``, which proves that any cap is higher."""
    first_page, last_page = (
        _search_page(transport, DICOMwebClient.search_for_series, {}, offset=start, limit=1) for start in (0, offset)
    )
    return bool(last_page) and last_page != first_page  # equal if the server ignores the offset


def _add_series_by_date(transport: Transport, query: Query, series: _Results, cap: int) -> bool:
    """Extend ``series`` by searches over ever shorter date ranges. Return whether all of them ended below ``cap``."""
    is_complete = all(parse_date(attributes["StudyDate"]) for attributes in series.values())
    pending, day = [(parse_date_range(query.get("StudyDate")), dict(series))], timedelta(days=1)
    while pending:
        (start, end), results = pending.pop()
        dates = [parse_date(attributes["StudyDate"]) for attributes in results.values()]
        dates_in_range = sorted(date for date in dates if date and start <= date <= end)
        if start == end or not dates_in_range:
            is_complete = False
            continue
        median = dates_in_range[len(dates_in_range) // 2]
        for first, last in ((start, median - day), (median, median), (median + day, end)):
            if first <= last:
                part = _probe_series(transport, {**query, "StudyDate": f"{first:%Y%m%d}-{last:%Y%m%d}"})
                series.update(part)
                if len(part) >= cap:
                    pending.append(((first, last), part))
    return is_complete


def _has_unlisted_series(transport: Transport, query: Query, series: _Results) -> bool:
    """Return whether a search by the last digit of the patient id finds a series that is not in ``series``."""
    return not query.keys() & {"PatientID", "StudyInstanceUID", "AccessionNumber"} and any(
        _probe_series(transport, {**query, "PatientID": f"*{digit}"}).keys() - series.keys() for digit in string.digits
    )


def _probe_series(transport: Transport, query: Query) -> _Results:
    """Search with a range or a wildcard that the user did not ask for, so the server need not support it."""
    try:
        return _search_pages(transport, DICOMwebClient.search_for_series, query)
    except DicomWebError as error:
        if error.status != 400:
            raise
    return {}


def _search_pages(
    transport: Transport, search: Callable[..., Any], query: Query, parent_uids: tuple[str, ...] = ()
) -> _Results:
    """Page until no new result arrives. A short page is not the last one: the server's page size may be smaller."""
    keywords = _SERIES_KEYWORDS if search is DICOMwebClient.search_for_series else _INSTANCE_KEYWORDS
    parents = dict(zip(_SERIES_KEYWORDS, parent_uids, strict=False))
    results: _Results = {}
    offset, previous_page = 0, None
    while (page := _search_page(transport, search, query, parent_uids, offset=offset)) and page != previous_page:
        if any(contradicts_query(attributes, query) for attributes in page):
            cause = f"the DICOMweb server {transport.service.host} returned studies that do not match the study filter"
            raise DicomWebError(f"{cause}; filter by another keyword", status=400)
        offset, previous_page = offset + len(page), page
        modalities = ("", query.get("Modality"))
        matches = (item | parents for item in page if "Modality" not in query or item["Modality"] in modalities)
        results |= _index_results(matches, keywords)
    return results


def _search_page(
    transport: Transport,
    search: Callable[..., Any],
    query: Query,
    parent_uids: tuple[str, ...] = (),
    *,
    offset: int,
    limit: int = PAGE_SIZE,
) -> list[_Attributes]:
    is_series_search = search is DICOMwebClient.search_for_series
    keywords = [_COUNT_KEYWORD, "StudyDate"] if is_series_search else ["InstanceNumber"]
    fields = [] if parent_uids else [*_SERIES_KEYWORDS, *(query.keys() & VERIFIED_KEYWORDS)]
    options = {"search_filters": query, "fields": [_TAGS[keyword] for keyword in keywords + fields]}
    return transport.send_request(
        "search",
        lambda client: list(map(_read_attributes, search(client, *parent_uids, offset=offset, limit=limit, **options))),
    )


def _read_attributes(item: dict[str, Any]) -> _Attributes:
    """Return the first value of each attribute of ``_TAGS`` in the DICOM JSON ``item``, or an empty string."""
    values = {keyword: (item.get(tag, {}).get("Value") or [None])[0] for keyword, tag in _TAGS.items()}
    return {keyword: "" if value is None else str(value).strip(" \0") for keyword, value in values.items()}


def _index_results(items: Iterable[_Attributes], keywords: tuple[str, ...]) -> _Results:
    results = {}
    for attributes in items:
        key = tuple(attributes[keyword] for keyword in keywords)
        if all(map(_SAFE_UID_PATTERN.fullmatch, key)):
            results[key] = attributes
        else:
            logger.warning("Ignored a DICOMweb search result whose %s is missing or invalid", " or ".join(keywords))
    return results


def _parse_integer(text: str) -> int:
    return int(text) if re.fullmatch(r"[-+]?\d{1,12}", text) else 0


def _build_cap_error(transport: Transport) -> SonolesionError:
    return SonolesionError(
        f"the DICOMweb server {transport.service.host} returns only a part of the matching series: narrow the study "
        "filter, or raise the server's limit (LimitFindResults in Orthanc)"
    )
