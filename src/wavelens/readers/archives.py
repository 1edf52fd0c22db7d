"""Unpack tar and ZIP archives. Only regular files are written, and only below the folder that is given."""

import io
import lzma
import os
import re
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

from wavelens.model.problems import Fault, Problem
from wavelens.readers.common.input_file import MAX_EXPANSION, InputFile, most_unpacked_bytes
from wavelens.readers.file_notes import FileNotes
from wavelens.readers.inputs import MAX_FILES, Inputs, files_in
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.settings import MIB
from wavelens.runtime.text import shortened

# A workbook is a ZIP file too.
_SIGNS = re.compile(rb"PK(\x03\x04|\x05\x06)(?!.*\[Content_Types\]|.{26}mimetype)|.{257}ustar", re.DOTALL)
_NAME = re.compile(r"(?i)\.(tar(\.\w+)?|tgz|tzst|zip)$")


def archives_among(inputs: Inputs, context: Context, cleanup: ExitStack) -> list[InputFile]:
    found = []
    for path in inputs.files:
        # Checkpoints and wheels are ZIP files too, so in a folder the name must agree.
        if path == inputs.path or _NAME.search(path.name):
            file = InputFile(path, inputs.folder, context, cleanup)
            found += [file] if _SIGNS.match(file.head) else []
    return found


def unpack(file: InputFile, target: Path, notes: FileNotes) -> list[Path]:
    """Make the folder `target`, unpack the archive there, and list its files."""
    target.mkdir(parents=True)
    unpacker = _Unpacker(file, target, notes)
    unpacker.unpack_zip() if file.head.startswith(b"PK") else unpacker.unpack_tar()
    # The folder that was packed may itself be hidden, or lie in one such as `.cache`.
    while len(entries := list(target.iterdir())) == 1 and entries[0].is_dir():
        target = entries[0]
    return files_in(target)


class _Unpacker:
    def __init__(self, file: InputFile, target: Path, notes: FileNotes) -> None:
        self._file, self._target, self._notes = file, target, notes
        self._members = self._bytes = 0

    def unpack_tar(self) -> None:
        stream = _Stream(self._file.blocks(MIB))
        try:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    if path := self._place(member.name, member.size, member.isdir(), member.isfile()):
                        # A member's own reader drops the block in which the archive is cut off.
                        source = archive.extractfile(member) if member.issparse() else archive.fileobj
                        self._write(source, member.size, path, member.mtime)
                # tarfile takes a bad header, or none, for the end. The true end is a run of zeros.
                is_whole = stream.position >= archive.offset + tarfile.BLOCKSIZE
                while rest := archive.fileobj.read(MIB):
                    if is_whole and rest.strip(b"\0"):
                        raise self._corrupt("a member's header fails its checksum")
        except tarfile.TarError as error:
            if stream.read(1):
                raise self._corrupt(str(error)) from error
            is_whole = False
        if not is_whole or self._file.is_cut_off:
            self._notes.problems.append(Problem(Fault.TRUNCATED, self._file.name))

    def unpack_zip(self) -> None:
        if not zipfile.is_zipfile(self._file.unpacked_path):
            raise WavelensError(f"{self._file.name} is cut off (truncated) before its list of members. Copy it again.")
        try:
            with zipfile.ZipFile(self._file.unpacked_path) as archive:
                for member in archive.infolist():
                    is_link = member.external_attr >> 28 == 0o12
                    if path := self._place(member.filename, member.file_size, member.is_dir(), not is_link):
                        modified_s = time.mktime((*member.date_time, 0, 0, -1))
                        self._write(archive.open(member), member.file_size, path, modified_s)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
            raise self._corrupt(str(error)) from error
        except RuntimeError as error:
            # This is how zipfile refuses a password, or a method of compression that it lacks.
            reason = "it is encrypted" if "password" in str(error) else str(error)
            raise WavelensError(f"{self._file.name} cannot be unpacked ({reason}). Unpack it yourself.") from error

    def _place(self, name: str, size: int, is_folder: bool, is_file: bool) -> Path | None:
        """Return where a member goes, or None if it is not written. The limits are checked before it is."""
        self._members, self._bytes = self._members + 1, self._bytes + size
        if self._members > MAX_FILES:
            raise WavelensError(f"{self._file.name} holds more than {MAX_FILES:,} files. Pack the capture alone.")
        if self._bytes > most_unpacked_bytes(self._file.size):
            raise WavelensError(
                f"{self._file.name} unpacks to over {MAX_EXPANSION} times its size, which no real capture does. "
                "If it is one, unpack it first."
            )
        parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
        shown = f"{self._file.name}/{shortened(name, 200)}"
        if is_folder or not parts:
            return None
        if ".." in parts or "\0" in name:
            self._notes.pass_over(shown, "unreadable", "would land outside the archive's folder", warn=True)
        elif not is_file:
            self._notes.pass_over(shown, "unreadable", "is a link or a device, and no file")
        else:
            return self._target.joinpath(*parts)
        return None

    def _write(self, source: Any, size: int, path: Path, modified_s: float) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            output = path.open("wb")
        except (OSError, RecursionError) as error:
            name = shortened(str(path.relative_to(self._target)), 200)
            raise WavelensError(f"{self._file.name} has a member that cannot be unpacked: {name}.") from error
        with output:
            while block := source.read(min(MIB // 16, size - output.tell())):
                self._file.context.check()
                output.write(block)
        # The dates help to tell an earlier run's files.
        os.utime(path, (min(max(0, modified_s), 2**32),) * 2)

    def _corrupt(self, reason: str) -> WavelensError:
        return WavelensError(f"{self._file.name} is corrupt ({shortened(reason, 200)}). Copy it again.")


class _Stream(io.RawIOBase):
    """Blocks of bytes as a file, so that a compressed tar is unpacked without a copy of the whole."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.position = 0
        self._blocks, self._rest = blocks, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.position += size
        return size
