"""Unpack tar and zip archives: plain files only, inside one folder, up to a limit."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from fewsight.data.limits import refuse_expansion
from fewsight.errors import FewsightError

_BLOCK = 4096  # what even an empty file takes of a disk

Member = tuple[str, int, IO[bytes] | None]  # name, size, and content unless it is a folder


def unpack(archive: Path, folder: Path) -> None:
    total = 0
    try:
        for name, size, content in (_zip if archive.suffix == ".zip" else _tar)(archive):
            total += size + _BLOCK
            refuse_expansion(archive, total)
            parts = PureWindowsPath(name)  # which knows both separators, and drives
            if parts.anchor or ".." in parts.parts:
                raise _unsafe(archive, name, "would land outside its folder")
            target = folder.joinpath(*parts.parts)
            (target.parent if content else target).mkdir(parents=True, exist_ok=True)
            if content:
                with content, target.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise FewsightError(f"{archive} is damaged ({error}). Download it again.") from error


def _tar(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            if not (member.isfile() or member.isdir()):
                raise _unsafe(path, member.name, "is a link or a device")
            yield member.name, member.size, archive.extractfile(member)


def _zip(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _unsafe(path, member.filename, "is a link or a device")
            content = None if member.is_dir() else archive.open(member)
            yield member.filename, member.file_size, content


def _unsafe(archive: Path, name: str, fault: str) -> FewsightError:
    return FewsightError(f"{archive} holds '{name}', which {fault}. Get it from its makers.")
