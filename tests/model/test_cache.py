import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.captures import cli_process, kernel_csv, kernel_line, refusal, report, rows

import wavelens
from wavelens.model import cache
from wavelens.readers import importer
from wavelens.runtime.context import Context
from wavelens.runtime.errors import CancelledError
from wavelens.workspace.captures import open_capture


@pytest.fixture
def path(tmp_path):
    return kernel_csv(tmp_path, kernel_line("k", 10, 15))


@pytest.fixture
def imports(monkeypatch):
    calls, read = [], importer.import_capture
    monkeypatch.setattr(importer, "import_capture", lambda *arguments: calls.append(1) or read(*arguments))
    return calls


def entries(home):
    return sorted(folder.name for folder in home.glob("cache/captures/*") if folder.name != "locks")


def test_a_second_open_reads_nothing(path, imports):
    assert report(path)["totals"]["kernelNs"] == report(path)["totals"]["kernelNs"] == 5
    assert len(imports) == 1


def test_an_edit_of_the_same_size_and_date_is_noticed(path):
    report(path)
    stamp = path.stat()
    path.write_text(path.read_text().replace(",15,", ",19,"))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert report(path)["totals"]["kernelNs"] == 9


def test_an_edit_of_our_own_code_is_noticed(path, imports, tmp_path_factory, monkeypatch):
    package = tmp_path_factory.mktemp("package")
    monkeypatch.setattr(cache, "_PACKAGE", package)
    monkeypatch.setattr(cache, "code_digest", cache.code_digest.__wrapped__)
    for advice in ("old", "old", "new"):
        (package / "rule.py").write_text(f"ADVICE = {advice!r}")
        report(path)
    assert len(imports) == 2


@pytest.mark.parametrize("victim", ["dispatches-*", "manifest", "derived-*"])
def test_a_damaged_entry_is_rebuilt_even_under_an_open_capture(path, home, victim):
    capture = wavelens.open(path)
    capture.diagnose()
    files = list(home.glob(f"cache/captures/*/{victim}"))
    assert files
    for damaged in files:
        damaged.write_bytes(b"x" * damaged.stat().st_size)
    assert capture.diagnose()["totals"]["kernelNs"] == 5
    assert capture.sql("SELECT count(*) AS n FROM dispatches").to_pylist() == [{"n": 1}]


def flip(file, at):
    """Flip one bit, and leave the size and date alone."""
    stamp, content = file.stat(), bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))


def test_a_flipped_bit_in_a_table_gives_no_wrong_number(tmp_path, home):
    end_ns = 0x1122334455
    capture = wavelens.open(kernel_csv(tmp_path, kernel_line("k", 10, end_ns)))
    (part,) = home.glob("cache/captures/*/dispatches-*")
    for found in re.finditer(re.escape(end_ns.to_bytes(5, "little")), part.read_bytes()):
        flip(part, found.start())
    assert pq.read_table(part)["end_ns"].to_pylist() == [end_ns - 1]
    assert capture.sql("SELECT end_ns FROM dispatches").to_pylist() == [{"end_ns": end_ns}]


def test_no_flipped_bit_in_a_manifest_changes_the_facts(path, home):
    capture = open_capture(path, Context())
    (manifest,) = home.glob("cache/captures/*/manifest")
    for at in range(manifest.stat().st_size):
        flip(manifest, at)
        assert not (entry := cache.find(capture.key)) or entry.facts == capture.facts
        flip(manifest, at)


def test_a_lost_table_is_not_taken_for_an_empty_one(path, home):
    capture = wavelens.open(path)
    next(home.glob("cache/captures/*/dispatches-*")).unlink()
    assert capture.diagnose()["totals"]["kernelNs"] == 5


def test_a_process_checks_tables_once_and_not_for_a_cached_report(path, monkeypatch):
    opened, open_file = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda file, *how, **rest: opened.append((file.name, *how)) or open_file(file, *how, **rest)
    )

    def checks_by(ask):
        opened.clear()
        ask()
        return sum(name.startswith("dispatches-") and how == ["rb"] for name, *how in opened)

    report(path)
    # The import's own checksum counts as the check.
    assert checks_by(lambda: rows(path, "FROM dispatches")) == 0
    # A new process starts like this.
    monkeypatch.setattr(cache, "_checksums", {})
    assert checks_by(lambda: report(path)) == 0
    assert [checks_by(lambda: rows(path, "FROM dispatches")) for _ in range(2)] == [1, 0]


def test_an_input_that_changed_is_not_passed_off_as_the_one_opened(path, home):
    capture = wavelens.open(path)
    next(home.glob("cache/captures/*/manifest")).unlink()
    path.write_text(path.read_text() + kernel_line("new", 20, 30))
    with pytest.raises(wavelens.WavelensError, match="has changed since it was opened"):
        capture.diagnose()


def test_an_input_still_being_written_gets_a_warning(path):
    def append(*_):
        with path.open("a") as file:
            file.write("\n")

    appended = threading.Event()
    context = Context(lambda *_: appended.is_set() or append() or appended.set())
    assert "changed while it was read" in open_capture(path, context).facts["warnings"][0]


def test_callers_that_race_share_one_import(path, imports):
    with ThreadPoolExecutor(4) as pool:
        assert [reply["totals"]["kernelNs"] for reply in pool.map(report, [path] * 4)] == [5] * 4
    assert len(imports) == 1


def test_processes_that_race_share_one_entry(path, home):
    with ThreadPoolExecutor(3) as pool:
        assert [done.returncode for done in pool.map(lambda _: cli_process("report", path), range(3))] == [0] * 3
    assert len(entries(home)) == 1


def test_a_cancelled_import_leaves_nothing(path, home):
    context = Context(lambda *_: context.cancel())
    with pytest.raises(CancelledError):
        open_capture(path, context)
    assert entries(home) == []


def test_the_least_recently_used_entries_and_dead_drafts_go(home, monkeypatch):
    monkeypatch.setenv("WAVELENS_CACHE_MIB", "1")

    def build(letter, last_used):
        def fill(folder):
            (folder / "x.parquet").write_bytes(bytes(400_000))
            return {}

        os.utime(cache.build(letter * 32, fill, Context()).folder / "manifest", (last_used, last_used))

    build("a", 2000)
    build("b", 1000)
    (home / "cache/captures" / f"{'d' * 32}.draft").mkdir()
    build("c", 3000)
    assert entries(home) == ["a" * 32, "c" * 32]


def test_a_cache_that_cannot_be_written_names_the_setting(path, monkeypatch):
    monkeypatch.setenv("WAVELENS_HOME", str(path))
    assert "Set WAVELENS_HOME" in refusal(path)


def test_a_home_under_no_known_user_is_a_plain_name_as_in_a_shell(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAVELENS_HOME", "~no-such-user")
    report(path)
    assert len(entries(tmp_path / "~no-such-user")) == 1
