"""Training, validation and test sets that share no patient."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.io.tables import column_key

_SPELLINGS = {
    "train": ("train", "training", "训练", "训练集"),
    "validation": ("validation", "val", "valid", "validate", "dev", "验证", "验证集"),
    "test": ("test", "testing", "测试", "测试集"),
}
_SPLIT_BY_SPELLING = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}


def split_named(spelling: str) -> str:
    """'train', 'validation' or 'test', or '' for an unknown spelling."""
    return _SPLIT_BY_SPELLING.get(column_key(spelling), "")


def split_by_patient(studies: Sequence[Study], config: DataConfig) -> list[Study]:
    """Orders patients by a seeded hash and cuts at the shares, so the order of the rows does not matter."""
    if config.validation_share + config.test_share > 1:
        raise InputError("data.validation_share and data.test_share add up to more than 1. Lower one of them.")
    patients = sorted(
        {study.patient for study in studies},
        key=lambda patient: hashlib.sha256(f"{config.split_seed}:{patient}".encode(errors="replace")).digest(),
    )
    test, validation = (
        max(round(share * len(patients)), 1) if share else 0 for share in (config.test_share, config.validation_share)
    )
    splits = {
        patient: "test" if rank < test else "validation" if rank < test + validation else "train"
        for rank, patient in enumerate(patients)
    }
    return [replace(study, split=splits[study.patient]) for study in studies]


def empty_splits(studies: Sequence[Study], required: Sequence[str]) -> list[str]:
    sizes = Counter(study.split for study in studies)
    return [
        f"The {split} split is empty. Give it studies, or have the patients split afresh by data.validation_share and "
        "data.test_share (data.columns='split=' ignores a manifest's own split)."
        for split in required
        if not sizes[split]
    ]


def shared_patients(studies: Sequence[Study]) -> list[str]:
    problems = []
    first_studies: dict[str, dict[str, Study]] = defaultdict(dict)
    for study in studies:
        first_studies[study.patient].setdefault(study.split, study)
    for patient, by_split in first_studies.items():
        if len(by_split) > 1:
            places = " and ".join(f"{split} ({study.origin})" for split, study in by_split.items())
            problems.append(f"Patient {patient!r} is in {places}. Keep each patient in one split.")
    return problems
