"""The files of a hub dataset or of a folder in its place, and whether the hub answers."""

from pathlib import Path

from kit.utils.errors import InputError, first_line
from kit.utils.storage import PathLike, as_path


def hub_is_unreachable(model: PathLike) -> bool:
    """Whether `model` is a hub name that only the cache can serve, as the hub does not answer.

    Left to itself, the client retries each file's request, and takes minutes to use its cache.
    """
    from huggingface_hub import constants, get_session, hf_hub_url

    if Path(model).exists():
        return False
    try:
        url = hf_hub_url(str(model), "config.json")
    except ValueError:  # no hub name
        return False
    try:
        get_session().head(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, follow_redirects=False)
    except Exception:  # offline mode, or an error of whichever HTTP library the client uses
        return True
    return False


def hub_or_folder(
    repo: str,
    patterns: list[str],
    path: PathLike | None,
    cache_dir: PathLike | None = None,
) -> Path:
    """The folder `path`, or else one with the files of the dataset `repo` that match."""
    if path is not None:
        folder = as_path(path)
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder. It should hold the files of the dataset {repo}."
            )
        return folder

    import huggingface_hub

    try:
        cache = None if cache_dir is None else as_path(cache_dir)
        snapshot = huggingface_hub.snapshot_download(
            repo, repo_type="dataset", allow_patterns=patterns, cache_dir=cache
        )
    # The client lets through the errors of whichever HTTP library it uses.
    except Exception as error:
        raise InputError(
            f"Cannot get the dataset {repo} from the hub ({first_line(error)}). Check the name and"
            " the network, and run `hf auth login` if it is gated. Or fetch it elsewhere with"
            f" `hf download {repo} --repo-type dataset --local-dir FOLDER`, and give that folder"
            " as the path."
        ) from error
    return Path(snapshot)
