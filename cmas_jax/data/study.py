"""What every reader gives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cmas_jax.images.dicom import DicomIdentity

SECTIONS = ("findings", "impression")
TEXTS, LISTS = ("id", "patient", "indication", *SECTIONS), ("views", "tags")  # the fields that the prepared set shows
SPLITS = ("train", "validation", "test")
NOTE_TOPICS = ("columns", "ignored", "rows", "files", "split", "text")


@dataclass(frozen=True)
class Study:
    """One examination. A missing section is the empty string."""

    id: str
    patient: str
    images: tuple[str, ...]
    findings: str = ""
    impression: str = ""
    split: str = ""
    views: tuple[str, ...] = ()  # one for each image, where the archive names them
    tags: tuple[str, ...] | None = None  # None when the archive has no tags, () when this study has none
    origin: str = ""  # where it was read, for messages: 'studies.csv, row 14'
    indication: str = ""  # why the study was ordered
    labelled: tuple[str, ...] | None = None  # with tags and no text: what its source labels. The rest is unknown

    def text(self, section: str) -> str:
        return {"findings": self.findings, "impression": self.impression, "indication": self.indication}[section]


@dataclass(frozen=True)
class Skipped:
    """A study that is left out. A broken one stops a run unless `skip_bad` is set."""

    id: str
    reason: str  # a few words that studies can be counted by: 'lists no image'
    detail: str = ""  # the file, the row and the cause
    broken: bool = False


@dataclass
class Archive:
    """The studies that were read, and an account of everything that was not."""

    layout: str
    studies: list[Study] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # faults of the whole archive, which stop a run
    warnings: list[str] = field(default_factory=list)  # with data.pseudonymise, they name no study and no patient
    language: str = "en"
    notes: dict[str, str] = field(default_factory=dict)  # how it was read, by the topics of NOTE_TOPICS
    # What a reader hands on to `read_archive`:
    cuts: dict[str, tuple[int, int]] = field(
        default_factory=dict
    )  # by id: a whole report's characters, and unused ones
    headers: "dict[str, DicomIdentity]" = field(default_factory=dict)  # by path

    def skip(self, study: Study, reason: str, cause: str = "", *, broken: bool = False) -> None:
        self.skipped.append(Skipped(study.id, reason, f"{study.origin}: {cause or reason}", broken))
