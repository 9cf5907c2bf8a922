"""What a DICOM's header says that it shows: a chest radiograph for presentation or not, and from which side."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

NO_RADIOGRAPH = "is no radiograph"

_RADIOGRAPHY = ("CR", "DX", "RG", "DR", "XR", "RX", "")  # the standard has the first three, and devices write the rest
_OTHER = ("OT", "SC")
_RADIOGRAPH_CLASSES = re.compile("Computed Radiography|Digital X-Ray|Secondary Capture")
_SCREENS = re.compile(r"SCREEN|DOSE|LOCALIZER")  # in ImageType
_CHEST = re.compile(r"CHEST|TH?[OÓ]RAX|LUNG|HEART|MEDIASTIN|\bRIB|胸部")
# Hospitals name the chest in their own languages, so only a name that is known to be of another part counts.
_OTHER_PARTS = re.compile(
    r"HEAD|SKULL|BRAIN|SINUS|ORBIT|FAC(E|IAL)|NASAL|JAW|MANDIBLE|MAXILLA|NECK|SPINE|SACRUM|COCCYX|ABD|\bKUB\b|PELVI"
    r"|BREAST|SHOULDER|CLAVICLE|SCAPULA|HUMERUS|ELBOW|ARM\b|WRIST|HAND|FINGER|THUMB|\bHIPS?\b|FEMUR|THIGH|KNEE|PATELLA"
    r"|LEG\b|TIBIA|FIBULA|ANKLE|CALCANEUS|FOOT|\bTOES?\b|EXTREMITY|LIMB|EXM\b"
)
_VIEW_CODES = {  # of context group 4010, in SNOMED CT and in its older form
    "PA": ("272479007", "R-40888", "R-10214"),
    "AP": ("399348003", "R-10206"),
    "LL": ("399173006", "R-10236"),
    "RL": ("399198007", "R-10232"),
    "frontal": ("399033003", "R-10202"),
    "lateral": ("399067008", "R-102CD"),
}
_VIEW_BY_ROW_DIRECTION = {"L": "frontal", "R": "frontal", "A": "lateral", "P": "lateral"}


def values_of(header: "Dataset", name: str) -> list[str]:
    """An attribute's values as text in capitals, whether it has none, one or several."""
    if name not in header or header[name].is_empty:
        return []
    element = header[name]
    return [str(value).strip().upper() for value in (element.value if element.VM > 1 else [element.value])]


def directions(header: "Dataset") -> tuple[str, str]:
    """The patient's side that rows run to, and that columns run to. An oblique's first letter is its main one."""
    values = values_of(header, "PatientOrientation")
    return (values[0][:1], values[1][:1]) if len(values) == 2 else ("", "")


def view(header: "Dataset") -> str:
    sideways = next((side for side in directions(header) if side in _VIEW_BY_ROW_DIRECTION), "")
    return _named_view(header) or _VIEW_BY_ROW_DIRECTION.get(sideways, "")


def unfit(header: "Dataset") -> str:
    """Why the model must not see it, or ''. A header that says nothing is trusted to be of a chest radiograph."""
    modality, kind = _text(header, "Modality"), _storage_class(header)
    part = _text(header, "BodyPartExamined") or _code(header, "AnatomicRegionSequence", "CodeMeaning").upper()
    vouched_for = _named_view(header) or _CHEST.search(part) or _text(header, "ConversionType") == "DF"  # scanned film
    if (
        "Rows" not in header
        or not (modality in _RADIOGRAPHY or (modality in _OTHER and vouched_for))
        or ("Image Storage" in kind and not _RADIOGRAPH_CLASSES.search(kind))
        or _text(header, "ConversionType") == "SD"  # a scanned document
        or _SCREENS.search(_text(header, "ImageType"))
    ):
        return NO_RADIOGRAPH
    if _OTHER_PARTS.search(part) and not _CHEST.search(part):
        return "is not of the chest"
    if _text(header, "PresentationIntentType") == "FOR PROCESSING" or "For Processing" in kind:
        return "is not for presentation"
    return ""


def is_doubtful(header: "Dataset") -> bool:
    """Forms and dose sheets are filed like this, but so are the radiographs of some public collections."""
    captured = "Secondary Capture" in _storage_class(header) or _text(header, "Modality") in _OTHER
    return captured and not _named_view(header)


def caveats(header: "Dataset") -> list[str]:
    burnt_in = _text(header, "BurnedInAnnotation") == "YES"
    return ["has burnt-in text, which may name the patient or give away the findings"] * burnt_in


def _named_view(header: "Dataset") -> str:
    code = _code(header, "ViewCodeSequence", "CodeValue")
    return (
        str(header.get("ViewPosition") or "").strip()
        or next((name for name, codes in _VIEW_CODES.items() if code in codes), "")
        or _code(header, "ViewCodeSequence", "CodeMeaning")
    )


def _text(header: "Dataset", name: str) -> str:
    return " ".join(values_of(header, name)).replace("_", " ")


def _code(header: "Dataset", sequence: str, name: str) -> str:
    return next((str(item.get(name) or "").strip() for item in header.get(sequence) or ()), "")


def _storage_class(header: "Dataset") -> str:
    return getattr(header.get("SOPClassUID"), "name", "")
