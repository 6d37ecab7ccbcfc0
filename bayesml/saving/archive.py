"""The container: a zip of `manifest.json` and NumPy arrays, written whole or not at all."""

import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from bayesml.numerics.memory import require_room

FORMAT, VERSION = "bayesml", 2
MANIFEST = "manifest.json"
FIRST_NAME = 30  # the byte at which a zip names its first member, so even a truncated file shows whose it is


def write_archive(path: Path, manifest: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Write a draft beside `path`, and rename it once it is on the disk."""
    text = json.dumps({"format": FORMAT, "version": VERSION, "arrays": len(arrays), **manifest}, allow_nan=False)
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save {path.name!r} in.")
    draft = path.with_name(f".{uuid.uuid4().hex}.bayesml-draft")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(MANIFEST, text, zipfile.ZIP_DEFLATED, 1)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The manifest and the arrays, or a ValueError that says whether the file is foreign, damaged or too new."""
    with open(path, "rb") as file:
        is_ours = file.read(FIRST_NAME + len(MANIFEST))[FIRST_NAME:] == MANIFEST.encode()
        try:
            archive = zipfile.ZipFile(file)
            manifest = json.loads(archive.read(MANIFEST))
            is_ours = manifest["format"] == FORMAT
            version, count = int(manifest["version"]), int(manifest["arrays"])
        except Exception as error:  # damage can choose any decompressor, and each has errors of its own
            raise damaged(path) if is_ours else _foreign(path) from error
        if not is_ours:
            raise _foreign(path)
        if version > VERSION:
            raise ValueError(
                f"{str(path)!r} has format version {version}, which is newer than this bayesml reads (up to "
                f"{VERSION}). Upgrade bayesml."
            )
        size = sum(member.file_size for member in archive.infolist())
        require_room(size, f"Loading {str(path)!r}", "Use a machine with more memory.")
        try:
            if archive.testzip():  # first, since a damaged header could stop the reading short of its checksum
                raise damaged(path)
            return manifest, [np.lib.format.read_array(archive.open(f"{n}.npy"), False) for n in range(count)]
        except Exception as error:
            raise damaged(path) from error


def damaged(path: Path) -> ValueError:
    return ValueError(
        f"{str(path)!r} is truncated or damaged. Restore it from a copy, or fit and save the model again."
    )


def _foreign(path: Path) -> ValueError:
    return ValueError(f"{str(path)!r} is not a bayesml file: bm.load reads only what bm.save wrote.")
