"""IU X-Ray as Open-i releases it: one XML file for each report, in a folder or a .tgz."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from cmas_jax.data.study import SECTIONS, Archive, Skipped, Study
from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.io.tables import read_bytes
from cmas_jax.io.tarballs import tar_files

REPORTS_FILE = "NLMCXR_reports.tgz"
IMAGES_FILE = "NLMCXR_png.tgz"


def read_open_i_files(paths: Iterable[Path]) -> Archive:
    archive = Archive("open_i")
    for path in paths:
        try:
            _add_report(archive, path.name, read_bytes(path, limits.MAX_REPORT_FILE_BYTES))
        except InputError as error:
            archive.skipped.append(Skipped(path.name, "unreadable report", str(error), broken=True))
    return _in_order(archive)


def read_open_i_tar(path: Path) -> Archive:
    archive = Archive("open_i")
    for name, content in tar_files(path, limits.MAX_REPORT_FILE_BYTES, limits.MAX_TABLE_BYTES):
        if name.suffix.lower() == ".xml":
            _add_report(archive, name.name, content)
        elif name.suffix.lower() == ".png" and not archive.studies:
            raise InputError(f"{path}: holds images. Name {REPORTS_FILE} as the archive, and this file as its images.")
    if not archive.studies and not archive.skipped:
        raise InputError(f"{path}: holds no Open-i XML reports. Unpack any other archive, and name its folder.")
    return _in_order(archive)


def _in_order(archive: Archive) -> Archive:
    archive.studies.sort(key=lambda study: (len(study.id), study.id))
    return archive


def _add_report(archive: Archive, name: str, content: bytes) -> None:
    def refuse(cause: str) -> None:
        archive.skipped.append(Skipped(name, "unreadable report", f"{name}: {cause}", broken=True))

    try:
        root = ElementTree.fromstring(content)
    except DefusedXmlException:
        return refuse("declares XML entities, which are not expanded")
    except (ParseError, ValueError, LookupError) as error:
        return refuse(f"not valid XML ({error})")
    identity = root.find("uId")
    if identity is None or not (study_id := identity.get("id", "").strip()):
        return refuse("not an Open-i report, since it has no uId")
    sections = {node.get("Label", "").lower(): "".join(node.itertext()) for node in root.iter("AbstractText")}
    length = sum(map(len, sections.values()))
    archive.cuts[study_id] = (length, length - sum(len(sections.get(section, "")) for section in SECTIONS))
    return archive.studies.append(
        Study(
            id=study_id,
            patient=study_id,  # the collection holds one study of each patient
            images=tuple(f"{image.get('id')}.png" for image in root.iter("parentImage")),
            findings=sections.get("findings", ""),
            impression=sections.get("impression", ""),
            tags=tuple(tag for node in root.iterfind("MeSH/major") if (tag := (node.text or "").strip())),
            origin=name,
            indication=sections.get("indication", ""),
        )
    )
