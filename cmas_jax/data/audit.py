"""What `cmas-jax check` finds in an archive: its faults, its images, and what a model would learn from its text."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmas_jax.config.schema import DataConfig, TextConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.images import Framing, read_image
from cmas_jax.data.pixel_store import stored_bytes
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL
from cmas_jax.data.splits import empty_splits
from cmas_jax.data.study import SECTIONS, SPLITS, Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.images.near_duplicates import near_identical_groups, sketch
from cmas_jax.io.threads import in_threads
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.names import NameFinder
from cmas_jax.text.tokens import sentence_words, write_sentence
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_LEAST_ABNORMAL_SHARE = 0.05

_DECODED_SIDE = 128
_MOST_THREADS = 16

_MOST_SENTENCES = 15
_FREQUENT = 3  # a rarer sentence may be particular to one patient


@dataclass(frozen=True)
class ImageAudit:
    readable: list[Study]
    unreadable: list[tuple[Study, str]]  # with the cause
    blank: list[Study]  # those with an image of one flat grey
    near_identical: list[list[Study]]  # groups that share an image and span several splits


def audit(data: DataConfig, text: TextConfig, cache: Path, feature_bytes: int) -> dict[str, Any]:
    """A JSON value. `ok` is false when a run would stop. `feature_bytes` is what the cache keeps of one image."""
    archive = read_archive(data, cache, required_splits=())
    labeller = Labeller(Lexicon.load(text.lexicon, archive.language), text.uncertain)
    images = _audit_images(archive.studies)
    for study, cause in images.unreadable:
        archive.skip(
            study,
            "unreadable image",
            f"unreadable image ({HIDDEN_DETAIL})" if data.pseudonymise else cause,
            broken=True,
        )
    studies = images.readable
    reports = _audit_text([study for study in studies if study.labelled is None], labeller, text)
    bare = [study for study in studies if study.labelled is not None]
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
        "labelled_only": len(bare),
        "labels": dict(Counter(tag for study in bare for tag in study.tags or ()).most_common()),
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
        "cache_bytes": {
            "pixels": stored_bytes([path for s in studies for path in s.images], Framing(data.stored_size, data.crop)),
            "features": sum(min(len(study.images), data.max_views) for study in studies) * feature_bytes,
        },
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


def _audit_images(studies: Sequence[Study]) -> ImageAudit:
    opened = ImageAudit([], [], [], [])
    sketches, owners = [], []
    sketched = in_threads(_sketches, studies, min(_MOST_THREADS, os.cpu_count() or 1), "Opening images", "studies")
    for study, (found, causes) in zip(studies, sketched, strict=True):
        if causes:
            opened.unreadable.append((study, " ".join(causes)))
            continue
        opened.readable.append(study)
        if len(found) < len(study.images):
            opened.blank.append(study)
        sketches += found
        owners += [study] * len(found)
    for positions in near_identical_groups(sketches):
        group = list(dict.fromkeys(owners[position] for position in positions))
        if len({study.split for study in group}) > 1:
            opened.near_identical.append(group)
    return opened


def _sketches(study: Study) -> tuple[list[np.ndarray], list[str]]:
    """A sketch of each image that is not blank, and the cause for each that cannot be read."""
    sketches, causes = [], []
    for path in study.images:
        try:
            pixels = read_image(path, _DECODED_SIDE)
        except InputError as error:
            causes.append(str(error))
            continue
        if pixels.max() > pixels.min():
            sketches.append(sketch(pixels))
    return sketches, causes


def _audit_text(studies: Sequence[Study], labeller: Labeller, config: TextConfig) -> dict[str, Any]:
    language = labeller.lexicon.language
    words: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
    balance = {split: dict.fromkeys(("normal", "abnormal"), 0) for split in SPLITS}
    writers = dict.fromkeys(("normal", "abnormal"), 0)
    terms: Counter[str] = Counter()
    unmatched: Counter[str] = Counter()
    for study in studies:
        reports = [labeller.label(study.text(section), section) for section in SECTIONS]
        asserted = frozenset().union(*(report.terms for report in reports))
        terms.update(sorted(asserted))
        balance[study.split]["abnormal" if asserted else "normal"] += 1
        for sentence in (sentence for report in reports for sentence in report.sentences):
            written = sentence_words(sentence.text, language)
            words[study.split].update(written)
            writers["abnormal" if sentence.abnormal else "normal"] += 1
            if not sentence.terms:
                unmatched[write_sentence(written, language)] += 1
    vocabulary = _vocabulary([study for study in studies if study.split == "train"], labeller, config)
    codec = SectionCodec(vocabulary, labeller, config)
    return {
        "sections": {section: _lengths(studies, section, codec) for section in SECTIONS},
        "vocabulary": {
            "words": len(vocabulary) - len(SPECIAL_TOKENS),
            "distinct_training_words": len(words["train"]),
            "unknown_share": {split: _unknown_share(words[split], vocabulary) for split in SPLITS},
        },
        "balance": {"studies": balance, "sentences": writers},
        "terms": dict(terms.most_common()),
        "unmatched_sentences": [
            {"text": text, "count": count}
            for text, count in unmatched.most_common(_MOST_SENTENCES)
            if count >= _FREQUENT
        ],
    }


def _vocabulary(training: Sequence[Study], labeller: Labeller, config: TextConfig) -> Vocabulary:
    """As a run chooses it: the words that enough patients' reports use as no name."""
    counts = NameFinder(labeller, config.keep_words).count_words(training, SECTIONS)
    return Vocabulary.build([[word for word, count in counts.patients.items() if count >= config.min_count]], 1)


def _lengths(studies: Sequence[Study], section: str, codec: SectionCodec) -> dict[str, Any]:
    present = [study for study in studies if study.text(section)]
    split_sentences, cut = 0, []
    for study in present:
        encoded = codec.encode(study.text(section), section)
        split_sentences += encoded.split_sentences
        if encoded.cut_words:
            cut.append({"id": study.id, "split": study.split, "words": encoded.cut_words})
    return {
        "studies": len(present),
        "missing": len(studies) - len(present),
        "split_sentences": split_sentences,
        "cut": cut,
    }


def _unknown_share(words: Counter[str], vocabulary: Vocabulary) -> float:
    known = sum(words[word] for word in vocabulary.words)
    return round(1 - known / words.total(), 4) if words else 0.0
