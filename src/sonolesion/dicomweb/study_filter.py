"""The criteria that select studies in a search (PS3.4 C.2.2.2). An error never quotes a value."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from fnmatch import fnmatchcase
from itertools import product

from ..errors import SonolesionError

type Query = Mapping[str, str]
"""Values by attribute keyword, all of which a result must match."""

ALL_STUDIES = "all"
KEYWORDS = (
    "StudyInstanceUID",
    "AccessionNumber",
    "PatientID",
    "StudyDate",
    "PatientName",
    "ReferringPhysicianName",
    "StudyDescription",
    "StudyID",
)
VERIFIED_KEYWORDS = KEYWORDS[:4]
"""The attributes that :func:`contradicts_query` checks. Servers may match names and descriptions fuzzily."""

_UID_PATTERN = re.compile(r"\d+(\.\d+)+")


def parse_study_filter(criteria: Iterable[str]) -> list[Query]:
    """Return the queries whose union ``criteria`` select.

    A criterion is ``KEYWORD=VALUE``, a Study Instance UID, or ``all``. A study must match each keyword that is given,
    with any of that keyword's values.
    """
    values_by_keyword: dict[str, list[str]] = {}
    for criterion in criteria:
        if criterion != ALL_STUDIES:
            keyword, values = _parse_criterion(criterion)
            values_by_keyword.setdefault(keyword, []).extend(values)
    combinations = product(*map(dict.fromkeys, values_by_keyword.values()))
    return [dict(zip(values_by_keyword, values, strict=True)) for values in combinations]


def _parse_criterion(criterion: str) -> tuple[str, list[str]]:
    name, value = criterion.split("=", 1) if "=" in criterion else ("StudyInstanceUID", criterion)
    keyword = next((keyword for keyword in KEYWORDS if keyword.lower() == name.strip().lower()), None)
    if keyword is None:
        raise SonolesionError(f"the study filter has the keyword {name!r}; expected one of {', '.join(KEYWORDS)}")
    if not (value := value.strip()):  # DICOM's universal matching: an unset shell variable would select everything
        raise SonolesionError(f"the study filter has an empty {keyword}; give {ALL_STUDIES!r} to select every study")
    if keyword == "StudyDate":
        parse_date_range(value)
    if keyword != "StudyInstanceUID":
        return keyword, [value]
    if not all(map(_UID_PATTERN.fullmatch, uids := value.split(","))):
        raise SonolesionError(f"the study filter must be a Study Instance UID, KEYWORD=VALUE or {ALL_STUDIES!r}")
    return keyword, uids


def parse_date(text: str) -> date | None:
    """Return the date ``YYYYMMDD``, or None if ``text`` is not one."""
    try:
        return date.fromisoformat(text) if re.fullmatch(r"\d{8}", text) else None
    except ValueError:
        return None


def parse_date_range(text: str | None) -> tuple[date, date]:
    """Return the inclusive bounds of a date, or of a range whose ends are optional. None is the unbounded range."""
    start_text, separator, end_text = (text or "-").partition("-")
    start = parse_date(start_text or "19000101")
    end = parse_date(end_text or "29991231") if separator else start
    if start is None or end is None or start > end:
        raise SonolesionError("the study filter's StudyDate must be YYYYMMDD, or an ascending range YYYYMMDD-YYYYMMDD")
    return start, end


def contradicts_query(attributes: Mapping[str, str], query: Query) -> bool:
    """Return whether ``attributes`` has a value that ``query`` excludes. A missing value contradicts nothing."""
    for keyword in query.keys() & VERIFIED_KEYWORDS:
        actual, expected = attributes.get(keyword, ""), query[keyword]
        if keyword == "StudyDate":
            start, end = parse_date_range(expected)
            if not start <= (parse_date(actual) or start) <= end:
                return True
        elif actual and not fnmatchcase(actual.casefold(), expected.casefold().replace("[", "[[]")):
            return True
    return False
