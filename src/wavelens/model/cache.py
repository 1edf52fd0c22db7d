"""The disposable cache of imported captures: one folder each, published by a rename."""

import hashlib
import io
import json
import os
import pickle
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError, explain_os_error
from wavelens.runtime.files import replace_bytes
from wavelens.runtime.locks import locked
from wavelens.runtime.replies import Json

Result = TypeVar("Result")

_PACKAGE = Path(__file__).parents[1]
_MANIFEST = "manifest"
# Another process may be in the middle of querying an entry that it used this recently.
_IN_USE_S = 60
_checksums: dict[int, bytes] = {}


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: Json

    def derived(self, name: str, compute: Callable[[], Result]) -> Result:
        """A result that follows from the tables alone, computed on first use. It holds plain data and dataclasses."""
        path = self.folder / f"derived-{name}"
        # zlib's checksum finds a damaged file, which is then computed again.
        with suppress(OSError, zlib.error, pickle.UnpicklingError):
            return cast(Result, _DataUnpickler(io.BytesIO(zlib.decompress(path.read_bytes()))).load())
        result = compute()
        with suppress(OSError):
            replace_bytes(path, zlib.compress(pickle.dumps(result), level=1))
        return result

    def derived_file(self, name: str, write: Callable[[Path], None], context: Context) -> Path:
        """A large result, as a file. One caller writes it while others wait, and writes it again if it is damaged."""
        path, draft, stamp, lock = (self.folder / f"derived-{name}{end}" for end in ("", ".draft", ".stamp", ".lock"))

        def is_intact() -> bool:
            with suppress(OSError):
                return stamp.read_bytes() == _checksum([path])
            return False

        if not is_intact():
            with locked(lock, context):
                if not is_intact():
                    try:
                        write(draft)
                        draft.rename(path)
                        stamp.write_bytes(_checksum([path]))
                    finally:
                        draft.unlink(missing_ok=True)
        return path


class _DataUnpickler(pickle.Unpickler):
    """Loads no class but our own dataclasses and enums, so that a cache file cannot run code."""

    def find_class(self, module: str, name: str) -> type:
        found = super().find_class(module, name) if module.startswith("wavelens.") else None
        if not (isinstance(found, type) and (is_dataclass(found) or issubclass(found, Enum))):
            raise pickle.UnpicklingError(f"A cached result cannot hold {module}.{name}.")
        return found


@cache
def code_digest() -> str:
    """A hash of this package's source. It is part of every key, so other code never serves its results as ours."""
    digest = hashlib.sha256()
    # Every command waits for this, and pathlib takes three times as long.
    modules = (f"{folder}/{name}" for folder, _, names in os.walk(_PACKAGE) for name in names if name.endswith(".py"))
    for module in sorted(modules):
        with io.FileIO(module) as source:
            digest.update(source.read())
    return digest.hexdigest()


def key_for(path: Path, files: Sequence[Path], option: str | None = None) -> str:
    """Names an input as it is now: any change to one of its files, or to our code, gives another key."""
    identity: list[object] = [code_digest(), str(path), option]
    for file in files:
        status = file.stat()
        identity += [str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def find(key: str, *, check_tables: bool = False) -> Entry | None:
    """The entry for `key`, unless it is missing or damaged. Only a caller that reads its tables need check them."""
    folder = _root() / key
    with suppress(OSError, zlib.error):
        checksum, _, facts = zlib.decompress((folder / _MANIFEST).read_bytes()).partition(b" ")
        if not check_tables or checksum == _tables_checksum(folder):
            with suppress(OSError):
                os.utime(folder / _MANIFEST)
            return Entry(folder, json.loads(facts))
    return None


def build(key: str, fill: Callable[[Path], Json], context: Context) -> Entry:
    """Have `fill` write the tables into a folder and return their facts. One process builds; others wait."""
    root = _root()
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = root / f"{key}.draft"
        with locked(_lock_path(root, key), context):
            if entry := find(key, check_tables=True):
                return entry
            for leftover in (draft, root / key):
                shutil.rmtree(leftover, ignore_errors=True)
            draft.mkdir()
            try:
                facts = fill(draft)
                manifest = b"%s %s" % (_tables_checksum(draft), json.dumps(facts).encode())
                # Compression gives the manifest a checksum of its own.
                (draft / _MANIFEST).write_bytes(zlib.compress(manifest, level=1))
                draft.rename(root / key)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise WavelensError(
            f"Cannot write the cache in {root} ({explain_os_error(error)}). "
            "Set WAVELENS_HOME to a writable folder with free space."
        ) from error
    _evict(root, keep=key)
    return Entry(root / key, facts)


def _root() -> Path:
    return settings.cache_folder() / "captures"


def _tables_checksum(folder: Path) -> bytes:
    return _checksum(sorted(folder.glob("*.parquet")))


def _checksum(files: Sequence[Path]) -> bytes:
    """A power cut can damage a file and leave its size and times alone. A process reads it once for each change."""
    # The folder is left out, so that publishing a draft does not count as a change.
    version = hash(tuple((file.name, (it := file.stat()).st_ino, it.st_size, it.st_ctime_ns) for file in files))
    if version not in _checksums:
        crc = 0
        for file in files:
            crc = zlib.crc32(file.name.encode(), crc)
            with file.open("rb") as content:
                while block := content.read(settings.MIB):
                    crc = zlib.crc32(block, crc)
        _checksums[version] = b"%x" % crc
    return _checksums[version]


def _lock_path(root: Path, key: str) -> Path:
    # Lock files cannot be deleted safely, so keys share a fixed number of them.
    return root / "locks" / key[:3]


def _evict(root: Path, keep: str) -> None:
    """Remove the drafts of killed imports, then the least recently used entries past the size limit."""
    import filelock

    entries = []
    for folder in root.glob("?" * len(keep) + "*"):
        with suppress(OSError, filelock.Timeout):
            if (folder / _MANIFEST).exists() and not folder.suffix:
                size = sum(file.stat().st_size for file in folder.iterdir())
                entries.append(((folder / _MANIFEST).stat().st_mtime, size, folder))
            else:
                with filelock.FileLock(_lock_path(root, folder.stem), timeout=0):
                    if folder.suffix or not (folder / _MANIFEST).exists():
                        shutil.rmtree(folder)
    excess = sum(size for _, size, _ in entries) - settings.cache_limit_bytes()
    for used_at, size, folder in sorted(entries):
        if excess > 0 and folder.name != keep and time.time() - used_at > _IN_USE_S:
            shutil.rmtree(folder, ignore_errors=True)
            excess -= size
