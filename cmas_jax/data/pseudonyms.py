"""Keyed hashes in place of study and patient ids."""

import hmac
import os
import secrets
from dataclasses import replace
from pathlib import Path

from cmas_jax.data.study import Archive
from cmas_jax.errors import InputError
from cmas_jax.io import files

SECRET_VARIABLE = "CMAS_JAX_PSEUDONYM_SECRET"
HIDDEN_DETAIL = "run `cmas-jax check` without --pseudonymise to see the file"


def secret_file() -> Path:
    """Not in the cache, which may be deleted: a pseudonymised run resumes only with the key that it began with."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "cmas_jax" / "pseudonyms" / "secret"


def load_secret() -> bytes:
    """Ids are few enough to try them all, so a hash without a secret would hide nothing."""
    if given := os.environ.get(SECRET_VARIABLE):
        return os.fsencode(given)
    path = secret_file()
    try:
        with files.locked(path.parent):
            if not path.exists():
                files.write_text(path, secrets.token_hex(32))
    except OSError as error:
        raise InputError(f"{path}: the key cannot be kept there ({error.strerror}). Set {SECRET_VARIABLE}.") from error
    if not (secret := path.read_bytes().strip()):
        raise InputError(f"{path}: the key is lost. Restore it, or delete the file to get new pseudonyms.")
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
