"""Keyed hashes in place of study and patient ids."""

import hmac
import os
import secrets
from dataclasses import replace
from pathlib import Path

from cmas_jax import files
from cmas_jax.data.study import Archive
from cmas_jax.errors import InputError

SECRET_VARIABLE = "CMAS_JAX_PSEUDONYM_SECRET"
HIDDEN_DETAIL = "run `cmas-jax check` without --pseudonymise to see the file"


def load_secret(cache: Path) -> bytes:
    """Ids are few enough to try them all, so a hash without a secret would hide nothing."""
    if given := os.environ.get(SECRET_VARIABLE):
        return os.fsencode(given)

    def build(folder: Path) -> None:
        folder.chmod(0o700)
        files.write_text(folder / "secret", secrets.token_hex(32))

    path = files.build_folder_once(cache / "pseudonyms", build) / "secret"
    if not path.is_file() or not (secret := path.read_bytes().strip()):
        raise InputError(f"{path}: the secret is lost. Restore it, or delete its folder to get new pseudonyms.")
    return secret


def pseudonymise(archive: Archive, secret: bytes) -> None:
    """Also drops origins and details, because file names hold ids. Only `Study.images` still does: never store it."""

    def pseudonym(kind: str, original: str) -> str:
        return f"{kind}-{hmac.digest(secret, f'{kind}:{original}'.encode(errors='replace'), 'sha256').hex()[:16]}"

    def hide(study_id: str) -> str:
        return pseudonym("study", study_id)

    archive.studies = [
        replace(study, id=hide(study.id), patient=pseudonym("patient", study.patient), origin=hide(study.id))
        for study in archive.studies
    ]
    archive.skipped = [
        replace(skipped, id=hide(skipped.id), detail=f"{hide(skipped.id)}: {skipped.reason} ({HIDDEN_DETAIL})")
        for skipped in archive.skipped
    ]
