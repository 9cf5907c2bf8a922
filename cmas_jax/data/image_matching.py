"""Gives each study the files of the images that it lists, and never another patient's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from cmas_jax.data.image_files import ImageFinder
from cmas_jax.data.study import Archive, Study


class ImageMatches:
    """`paths` gives the file of each of `names`, or None. `studies` are all those of the archive, used or not."""

    def __init__(self, finder: ImageFinder, names: Sequence[str], studies: Sequence[Study]) -> None:
        self._finder = finder
        self.paths = finder.find_all(names)
        if finder.loose:  # even a name that is not used must keep its file from the others
            self.paths = finder.find_all(name for study in studies for name in study.images)
        self._causes = dict(finder.refused)
        for name in self._in_others_folders(studies):
            self.paths[name], self._causes[name] = None, "only a file in another patient's folder fits"

    def _in_others_folders(self, studies: Sequence[Study]) -> list[str]:
        """Names that were found only by going down into a folder that bears the id of another patient or study."""
        if not self._finder.loose:
            return []
        owners = {name.casefold(): study.patient or study.id for study in studies for name in (study.id, study.patient)}
        depth, own, foreign = len(self._finder.root.parts), 0, []
        for study in studies:
            for name in study.images:
                if not (path := self.paths.get(name)):
                    continue
                folders = {folder.casefold() for folder in PurePath(path).parts[depth:-1]}
                if folders & {study.id.casefold(), study.patient.casefold()}:
                    own += 1
                elif name in self._finder.loose:
                    added = folders - set(name.casefold().replace("\\", "/").split("/"))
                    if {owners[folder] for folder in added & owners.keys()} - {study.patient or study.id}:
                        foreign.append(name)
        # Where that is the rule, the folders are numbered batches, and only happen to look like ids.
        return [] if len(foreign) > max(own, 1) else foreign

    def apply(self, archive: Archive) -> None:
        """Puts files in place of names. A study that lacks one is broken."""
        studies, archive.studies = archive.studies, []
        ways: Counter[str] = Counter()
        for study in studies:
            if missing := [name for name in study.images if not self.paths[name]]:
                names = ", ".join(f'"{name}"' for name in missing)
                causes = dict.fromkeys(f": {self._causes[name]}" for name in missing if name in self._causes)
                cause = f"image {names} not found under {self._finder.root}{''.join(causes)}"
                archive.skip(study, "image not found", cause, broken=True)
            else:
                ways.update(self._finder.loose.get(name, "as listed") for name in study.images)
                archive.studies.append(replace(study, images=tuple(self.paths[name] or "" for name in study.images)))
        found = "; ".join(f"{count:,} found {way}" for way, count in ways.most_common())
        archive.notes.setdefault("files", found or "none found")
        uses = Counter(image for study in archive.studies for image in study.images)
        if repeated := sum(count > 1 for count in uses.values()):
            archive.warnings.append(f"{repeated:,} image files are listed more than once.")
