"""Everything that `cmas-jax check` reports."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cmas_jax.config.schema import DataConfig, TextConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.audit.images import ImageAudit, audit_images
from cmas_jax.data.audit.text import audit_text
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL
from cmas_jax.data.splits import empty_splits
from cmas_jax.data.study import SPLITS, Archive
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

_FEATURE_BYTES = 7 * 7 * 2048 * 2  # ResNet-50's last map, in float16
_LEAST_ABNORMAL_SHARE = 0.05


def audit(data: DataConfig, text: TextConfig, cache: Path) -> dict[str, Any]:
    """A JSON value. `ok` is false when a run would stop."""
    archive = read_archive(data, cache, required_splits=())
    labeller = Labeller(Lexicon.load(text.lexicon, archive.language), text.uncertain)
    images = audit_images(archive.studies)
    for study, cause in images.unreadable:
        archive.skip(
            study,
            "unreadable image",
            f"unreadable image ({HIDDEN_DETAIL})" if data.pseudonymise else cause,
            broken=True,
        )
    studies = images.readable
    reports = audit_text(studies, labeller, text)
    image_count = sum(len(study.images) for study in studies)
    sizes = Counter(study.split for study in studies)
    problems = [*archive.problems, *(empty_splits(studies, SPLITS) if archive.studies else ()), *_broken(archive, data)]
    return {
        "ok": not problems,
        "layout": archive.layout,
        "language": archive.language,
        "read": archive.notes,
        "studies": len(studies),
        "patients": len({study.patient for study in studies}),
        "images": image_count,
        "splits": {split: sizes[split] for split in SPLITS},
        "views": dict(Counter(view for study in studies for view in study.views if view).most_common()),
        "skipped": [asdict(skipped) for skipped in archive.skipped],
        "problems": problems,
        "warnings": [
            *archive.warnings,
            *_image_warnings(images),
            *_text_warnings(reports),
            *_lexicon_warnings(reports),
        ],
        "near_identical": [[{"id": s.id, "split": s.split} for s in group] for group in images.near_identical],
        **reports,
        "cache_bytes": {"pixels": image_count * data.stored_size**2, "features": image_count * _FEATURE_BYTES},
    }


def _broken(archive: Archive, data: DataConfig) -> list[str]:
    count = sum(skipped.broken for skipped in archive.skipped)
    if not count or data.skip_bad:
        return []
    return [f"Broken studies: {count:,}. Mend them, or leave them out with data.skip_bad (--skip-bad)."]


def _image_warnings(images: ImageAudit) -> list[str]:
    warnings = []
    if images.blank:
        warnings.append(f"Studies with a blank image: {len(images.blank):,}, such as {images.blank[0].id!r}.")
    if images.near_identical:
        warnings.append(
            f"Near-identical images in more than one split: {len(images.near_identical):,}. They inflate the scores. "
            "Remove the copies, or give them one patient id."
        )
    return warnings


def _lexicon_warnings(reports: dict[str, Any]) -> list[str]:
    counts = sum(map(Counter, reports["balance"]["studies"].values()), Counter[str]())
    if counts["abnormal"] >= _LEAST_ABNORMAL_SHARE * counts.total():
        return []
    return [
        f"The lexicon finds next to nothing in this text: {counts['abnormal']:,} of {counts.total():,} studies assert "
        "a term. Unless nearly all are normal, give a lexicon for their language and wording in text.lexicon."
    ]


def _text_warnings(reports: dict[str, Any]) -> list[str]:
    return [
        f"{section.capitalize()} over the length limits: {len(lengths['cut']):,}, with "
        f"{sum(study['words'] for study in lengths['cut']):,} words cut, such as {lengths['cut'][0]['id']!r}. "
        "Raise text.max_sentences and text.max_tokens to train on all of it."
        for section, lengths in reports["sections"].items()
        if lengths["cut"]
    ]
