"""The spellings of a diagnosis.

Every word of a value must be known. A negation, a hedge or a lesion of uncertain potential, such as ``atypical ductal
hyperplasia``, therefore matches nothing, and the user assigns its class.
"""

import re
import unicodedata
from collections.abc import Iterable

from ...errors import SonolesionError
from ..cases import DIAGNOSES

BENIGN, MALIGNANT, NORMAL = DIAGNOSES
UNKNOWN = "unknown"
"""The class of a row that is not scored."""

type DiagnosisMap = dict[str, str]
"""Maps a value, in the form of :func:`normalize_term`, to one of ``DIAGNOSES`` or to ``UNKNOWN``."""

_WHOLE_VALUES = {
    MALIGNANT: r"m|mal|malig|pos|positive|positive for (malignancy|carcinoma|cancer)|b5 ?[a-d]?|(c50|d05) ?\d*",
    BENIGN: r"b|ben|neg|negative|b2|(d24|n60) ?\d*"
    r"|(no|non|not|negative for|no evidence of) ?(malignant|malignancy|carcinoma|cancer|cancerous)",
    NORMAL: r"normal( breast)?( tissue)?|normale|no (lesion|finding)s?|healthy",
    UNKNOWN: r"|na|n a|nan|null|unknown|pending|not available|not done",
}
_TERMS = {
    MALIGNANT: r"malign(ant|ancy|[aeo])?|malin|bosartig|boesartig|cancer(ous)?|\w*(carcinom[ae]?|karzinom)s?"
    r"|idc|ilc|dcis|lymphoma|\w*sarcoma|metastas[ie]s",
    BENIGN: r"benign[aeo]?|benin|gutartig|fibroadenom[ae]?s?|cysts?|fibrocystic|lipoma|hamartoma|adenosis|adenoma"
    r"|fibrosis|mastitis|abscess|galactocele|seroma|ha?ematoma|fat necrosis|duct ectasia|pash",
}
_QUALIFIERS = (
    r"breast|invasive|infiltrating|ductal|lobular|mammary|mucinous|papillary|tubular|medullary|metaplastic|apocrine"
    r"|cribriform|micropapillary|in situ|nst|nos|(of )?no special type|(low|intermediate|high) grade|grade \w{1,3}"
    r"|g[1-3]|simple|complicated|sclerosing|stromal|changes?|lesion|tumou?r|mass|phyllodes|and|with"
    r"|(well|moderately|poorly) differentiated|metastatic|neoplasm|tissue|parenchyma|left|right|of"
)
_FLAG_VALUES = {MALIGNANT: r"1|1 0+|true|yes|y", BENIGN: r"0|0 0+|false|no|n"}


def normalize_term(text: str) -> str:
    """Return ``text`` in lower case and without accents, with one space for each run of punctuation but ``?``."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"^[-+]\d+|[^\W_]+|[?+]", "".join(letters).casefold()))


def parse_diagnosis(text: str, *, is_flag: bool = False) -> str | None:
    """Return one of ``DIAGNOSES``, ``UNKNOWN`` for a missing value, or None if the class of ``text`` is not certain.

    Args:
        is_flag: the column's heading is a question such as ``malignant``, so 1, ``yes`` and ``true`` mean malignant.
    """
    term = normalize_term(text)
    for diagnosis, pattern in [*(_FLAG_VALUES.items() if is_flag else ()), *_WHOLE_VALUES.items()]:
        if re.fullmatch(pattern, term):
            return diagnosis
    # LCIS is staged as benign since AJCC 8, and was coded as malignant before.
    if "lobular" in term and "in situ" in term and not re.search(r"invasive|infiltrating", term):
        return None
    diagnoses = []
    for diagnosis, pattern in _TERMS.items():
        term, match_count = re.subn(rf"\b({pattern})\b", "", term)
        diagnoses += [diagnosis] * bool(match_count)
    return diagnoses[0] if len(diagnoses) == 1 and not re.sub(rf"\b({_QUALIFIERS})\b", "", term).strip() else None


def parse_diagnosis_map(assignments: Iterable[str]) -> DiagnosisMap:
    """Parse the ``diagnosis_map`` setting, whose items have the form ``VALUE=CLASS``."""
    diagnosis_map = {}
    for assignment in assignments:
        value, separator, diagnosis = assignment.rpartition("=")
        if not separator or normalize_term(diagnosis) not in (*DIAGNOSES, UNKNOWN):
            raise SonolesionError(
                f"diagnosis_map has {assignment!r}, but each item must be VALUE=CLASS, "
                f"where CLASS is one of {', '.join((*DIAGNOSES, UNKNOWN))}"
            )
        diagnosis_map[normalize_term(value)] = normalize_term(diagnosis)
    return diagnosis_map
