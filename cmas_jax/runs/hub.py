"""Exports on the model hub. Only their data files are downloaded, and no code in a repository is ever run."""

import re
import sys
from pathlib import Path

from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike

_HUB_ID = re.compile(
    r"(?P<scheme>hf://)?(?P<repository>(?P<owner>\w[\w-]*)/\w[\w.-]*)(?:@(?P<revision>\S+))?", re.ASCII
)
_DATA_FILES = ["run.json", "vocabulary.json", "lexicon.json", "lexicon.toml", "model/*.safetensors"]
_OUR_FOLDER = "runs"  # where runs go by default


def local_folder(run: PathLike) -> PathLike:
    """Where the files of "owner/name" or "owner/name@revision" lie, once downloaded. A path stays as it is."""
    named = _HUB_ID.fullmatch(run) if isinstance(run, str) else None
    # A mistyped path, such as "runs/bset", must not be sent to the hub.
    if not named or (not named["scheme"] and (named["owner"] == _OUR_FOLDER or Path(named["owner"]).exists())):
        return run
    folder = _download(named["repository"], named["revision"])
    print(f"Using {named['repository']} from the model hub, at commit {folder.name[:7]}.", file=sys.stderr)
    return folder


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    try:
        # One small file first, so that another library's weights are not downloaded. Its folder is named by commit.
        commit = Path(hf_hub_download(repository, "run.json", revision=revision)).parent.name
        return Path(snapshot_download(repository, revision=commit, allow_patterns=_DATA_FILES))
    except Exception as error:  # the hub's client lets those of its HTTP library through, and has changed library
        match error:
            case errors.GatedRepoError():
                cause = "its owner must grant you access. Ask on its page, and run `hf auth login`"
            case errors.RepositoryNotFoundError():
                cause = "it is missing or private. Check the name, and for a private one run `hf auth login`"
            case errors.RevisionNotFoundError():
                cause = f"it has no revision {revision!r}"
            case errors.EntryNotFoundError() if not isinstance(error, errors.LocalEntryNotFoundError):
                cause = "it is no export of cmas-jax, as it has no run.json"
            case _:
                first_line = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
                cause = f"the download failed ({first_line}). Check the name and the network"
        raise InputError(f"{repository} is no local folder, and on the model hub {cause}.") from error
