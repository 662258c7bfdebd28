"""Writes a model folder whole, and checks one before anything is built from it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from mhrisk.atomic import atomic_folder, check_replaceable
from mhrisk.errors import InputError
from mhrisk.model.manifest import FORMAT, Manifest, checksum, version_of

MANIFEST = "manifest.json"
_OWN_NAMES = frozenset({MANIFEST, "members", "metrics.json", "report.html", ".DS_Store"})
_MEMBER = re.compile(r"members/\d+\.txt")


def _member_files(members: Sequence[str]) -> dict[str, str]:
    return {f"members/{index:02}.txt": text for index, text in enumerate(members)}


def sealed(manifest: Manifest, members: Sequence[str]) -> Manifest:
    """The manifest with its checksums and its version."""
    checksums = {name: checksum(text.encode()) for name, text in _member_files(members).items()}
    manifest = manifest.model_copy(update={"checksums": checksums})
    return manifest.model_copy(update={"model_version": version_of(json.loads(manifest.model_dump_json()))})


def check_model_destination(folder: Path) -> None:
    check_replaceable(folder, _OWN_NAMES)


def write_model_folder(folder: Path, manifest: Manifest, members: Sequence[str], reports: Mapping[str, str]) -> None:
    files = {**_member_files(members), **reports, MANIFEST: manifest.model_dump_json(indent=1)}
    with atomic_folder(folder, _OWN_NAMES) as draft:
        (draft / "members").mkdir()
        for name, text in files.items():
            (draft / name).write_bytes(text.encode())


def read_model_folder(folder: Path) -> tuple[Manifest, list[str]]:
    manifest = read_manifest(folder)
    members = []
    for name, expected in sorted(manifest.checksums.items(), key=lambda item: (len(item[0]), item[0])):
        data = _read(folder, name)
        if checksum(data) != expected:
            raise InputError(
                f"{folder / name} fails its checksum: it was changed, cut short or given other line endings; "
                "copy the model again, as binary"
            )
        members.append(data.decode())
    return manifest, members


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        document = json.loads(_read(folder, MANIFEST))
        found = document["format"]
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"{path} is damaged: it is not a model's manifest") from None
    if found != FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}; upgrade mhrisk")
    if document.get("model_version") != version_of(document):
        raise InputError(f"{path} fails its checksum (the model_version): it was changed after training")
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path}: this release does not understand {key}; upgrade mhrisk") from None
    if not manifest.checksums or not all(map(_MEMBER.fullmatch, manifest.checksums)):
        raise InputError(f"{path} is damaged: expected checksums of members/00.txt and so on")
    return manifest


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise InputError(f"{folder} is not a whole model folder: {name} cannot be read ({error.strerror})") from None
