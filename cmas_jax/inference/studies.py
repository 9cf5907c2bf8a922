"""The studies to report on: what the caller gave, grouped into studies and decoded."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.image_files import IMAGE_SUFFIXES, walk_files
from cmas_jax.data.images import AnyImage, Decoded, Framing, decode
from cmas_jax.data.study import Skipped, Study
from cmas_jax.data.views import reasons_to_leave_out
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity
from cmas_jax.images.sources import MAX_FILE_BYTES, ImageBytes
from cmas_jax.io.threads import in_threads

_logger = logging.getLogger(__name__)

View = AnyImage | bytes | BinaryIO
Item = View | Iterable[View] | Study
Images = Item | Iterable[Item] | Mapping[str, View | Iterable[View]]

UNREADABLE, NO_CHEST = "unreadable image", "no upright frontal chest"  # why a study is skipped

_KEPT_BYTES = 2**28  # images past this are decoded a second time
_MOST_THREADS = 8
_NATURAL_BORDER = 0.1  # of the area. A model that was trained on untrimmed images is used to so much


class RefusedError(InputError):
    """Some study has no image that the model can read. `any_image` would give it a report all the same."""


@dataclass(eq=False)
class GivenImage:
    name: str
    source: AnyImage
    named_view: str = ""  # by the archive, or else by the header
    header: DicomIdentity | None = None
    decoded: Decoded | None = None


@dataclass(eq=False)
class GivenStudy:
    id: str
    images: list[GivenImage]
    indication: str = ""
    unfit: dict[str, str] = field(default_factory=dict)  # by name, the DICOMs that their headers rule out, and why


class Studies:
    """Each item of `images` is a study, but a folder's DICOMs are grouped by their study UID.

    Every image is tried here, so that a bad one stops the work before it begins. With `skip_bad`, a study is decoded
    only when its turn comes, and `skipped` has those that have got no report so far.
    """

    def __init__(
        self,
        images: Images,
        config: DataConfig,
        one_study: bool = False,
        skip_bad: bool = False,
        any_image: bool = False,
    ) -> None:
        self._config, self.skip_bad, self.any_image = config, skip_bad, any_image
        self._framing = Framing(config.stored_size, config.crop, _NATURAL_BORDER if config.as_listed else 0)
        self.skipped, self._kept_bytes = list[Skipped](), 0
        found = list(self._find(images))
        if one_study and found:
            found = [GivenStudy(found[0].id, [image for study in found for image in study.images])]
        self.studies = self._with_radiographs(found)
        if not skip_bad:
            files = [image for study in self.studies for image in study.images]
            threads = min(_MOST_THREADS, os.cpu_count() or 1)
            self.skipped += filter(None, in_threads(self._try, files, threads, "Reading", "images"))
            self.raise_if_failed()

    def decoded(self, image: GivenImage) -> Decoded:
        return image.decoded or decode(image.source, self._framing, image.name)

    def skip(self, study_id: str, reason: str, detail: str) -> None:
        self.skipped.append(Skipped(study_id, reason, detail, broken=True))
        if self.skip_bad:
            _logger.warning("Skipped: %s", detail)

    @property
    def has_failed(self) -> bool:
        return not self.skip_bad and any(study.broken for study in self.skipped)

    def raise_if_failed(self) -> None:
        if self.has_failed:
            broken = [study for study in self.skipped if study.broken]
            error = RefusedError if any(study.reason == NO_CHEST for study in broken) else InputError
            raise error.listing("No report is written, because of these images:", [study.detail for study in broken])

    def _try(self, image: GivenImage) -> Skipped | None:
        try:
            decoded = self.decoded(image)
        except InputError as error:
            return Skipped(image.name, UNREADABLE, str(error), broken=True)
        self._kept_bytes += self._config.stored_size**2
        if self._kept_bytes <= _KEPT_BYTES:
            image.decoded = decoded
        return None

    def _find(self, images: Any) -> Iterator[GivenStudy]:
        if isinstance(images, Mapping):
            for name, views in images.items():
                yield from self._study(str(name), _views_of(views, f"images[{name!r}]"))
            return
        paths = set()
        for number, item in enumerate(images if _is_list(images) or isinstance(images, Set) else [images]):
            if isinstance(item, Study):
                named = dict(zip(item.images, item.views, strict=False))
                yield from self._study(item.id, _views_of(item.images, item.id), named, item.indication)
                continue
            views = _views_of(item, f"images[{number}]")
            if _is_list(item) or not isinstance(path := views[0].source, str):
                yield from self._study("", views)
            elif path not in paths:
                paths.add(path)
                yield from self._in_folder(Path(path)) if _is_folder(path) else self._study("", views)

    def _study(
        self, study_id: str, views: Sequence[GivenImage], named: Mapping[str, str] | None = None, indication: str = ""
    ) -> list[GivenStudy]:
        """None, if any view is unreadable."""
        images, problems = list[GivenImage](), list[str]()
        for image in views:
            try:
                if _is_folder(image.source):
                    images += [own for study in self._in_folder(Path(image.name)) for own in study.images]
                    continue
                if not isinstance(image.source, str | ImageBytes):  # now, as threads must not share a PIL image's file
                    image.decoded = self.decoded(image)
                elif is_dicom(image.source) and (header := read_identity(image.source)).is_image:
                    image.header, image.named_view = header, header.view
                image.named_view = (named or {}).get(image.name) or image.named_view
                images.append(image)
            except InputError as error:
                problems.append(str(error))
        if problems:
            self.skip(study_id or views[0].name, UNREADABLE, " ".join(problems))
        return [GivenStudy(study_id or images[0].name, images, indication)] if images and not problems else []

    def _in_folder(self, folder: Path) -> list[GivenStudy]:
        studies, others, known_problems = dict[str, GivenStudy](), list[str](), len(self.skipped)
        try:
            paths = list(walk_files(folder))
        except InputError as error:
            self.skip(str(folder), UNREADABLE, str(error))
            return []
        # A patient's CD comes with a viewer, whose logos and thumbnails are no studies.
        discs = {path.parent for path in paths if path.name.upper() == "DICOMDIR"}
        for path in paths:
            try:
                header = read_identity(path) if is_dicom(path) else None
            except InputError as error:
                self.skip(str(path), UNREADABLE, str(error))
                continue
            is_picture = path.suffix.lower() in IMAGE_SUFFIXES and discs.isdisjoint(path.parents)
            if not (header.is_image if header else is_picture):
                others.append(path.name)
                continue
            uid = header.study_uid if header else ""
            # A pseudonym needs the training machine's secret, and could not be traced to its files. So no UID is given.
            study = GivenStudy(uid if uid and not self._config.pseudonymise else str(path), [])
            image = GivenImage(str(path), str(path), header.view if header else "", header)
            studies.setdefault(uid or str(path), study).images.append(image)
        if not studies and len(self.skipped) == known_problems:
            self.skip(str(folder), UNREADABLE, f"{folder}: holds no PNG, JPEG, TIFF or DICOM image.")
        elif others:
            _logger.warning(
                "%s: files that hold no X-ray are left out: %d, such as %s.", folder, len(others), others[0]
            )
        return list(studies.values())

    def _with_radiographs(self, studies: Sequence[GivenStudy]) -> list[GivenStudy]:
        """An export often holds CT series too, so a study that its headers rule out is an error only if all are."""
        kept, ruled_out = list[GivenStudy](), list[GivenStudy]()
        for study in studies:
            reasons = reasons_to_leave_out([image.header for image in study.images], self._config.any_dicom)
            study.unfit = {image.name: reason for image, reason in zip(study.images, reasons, strict=True) if reason}
            if not all(reasons):
                study.images = [image for image, reason in zip(study.images, reasons, strict=True) if not reason]
            (ruled_out if all(reasons) and not self.any_image else kept).append(study)
        for study in ruled_out:
            (name, reason), *others = study.unfit.items()
            detail = f"{name}: left out, as it {reason}." + f" So are {len(others):,} more of its study." * bool(others)
            self.skipped.append(Skipped(study.id, NO_CHEST, detail, broken=not kept))
            if kept or self.skip_bad:
                _logger.warning("%s", detail)
        if kept and ruled_out:
            _logger.warning("Studies that get no report, as they have no chest radiograph: %d.", len(ruled_out))
        return kept


def _views_of(item: Any, place: str) -> list[GivenImage]:
    """A path that is given twice counts once."""
    if not _is_list(item):
        return [_given(item, place)]
    if not (views := [_given(view, f"{place}[{number}]") for number, view in enumerate(item)]):
        raise InputError(f"{place} is empty. A study needs at least one view.")
    return list({view.name if isinstance(view.source, str) else view: view for view in views}.values())


def _given(view: Any, place: str) -> GivenImage:
    if isinstance(view, str | os.PathLike):
        if view == "":  # it would mean the current folder
            raise InputError("An image's path is empty. Name a file or a folder.")
        return GivenImage(os.fspath(view), os.fspath(view))
    if isinstance(content := view.read(MAX_FILE_BYTES + 1) if hasattr(view, "read") else view, bytes):
        view = ImageBytes(name if isinstance(name := getattr(view, "name", None), str) else place, content)
    if isinstance(view, ImageBytes):
        return GivenImage(view.name, view)
    if isinstance(view, Image.Image) or _is_array(view):
        return GivenImage(place, view)
    raise InputError(
        f"{place} is a {type(view).__name__}. An image is a path, a binary file or its bytes, a PIL image or an array."
    )


def _is_folder(source: object) -> bool:
    return isinstance(source, str) and os.path.isdir(source)  # noqa: PTH112 (Path.is_dir can raise)


def _is_array(value: object) -> bool:
    """A column of paths or of images is a list."""
    return hasattr(value, "__array__") and getattr(value, "ndim", 0) > 1


def _is_list(value: object) -> bool:
    single = isinstance(value, str | bytes | os.PathLike | Mapping | Set) or _is_array(value) or hasattr(value, "read")
    return isinstance(value, Iterable) and not single
