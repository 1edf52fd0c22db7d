"""Find the format of each input file, and explain the files that have none."""

import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from wavelens.readers.common.input_file import InputFile, name_in
from wavelens.readers.common.recognized import Recognized
from wavelens.readers.file_notes import FileNotes
from wavelens.readers.formats import FORMATS, LOOK_ALIKES, NEAR_MISSES, SUPPORTED, Refusal, Role
from wavelens.readers.inputs import Inputs
from wavelens.readers.thread_trace.att_files import without_members
from wavelens.runtime.context import Context
from wavelens.runtime.errors import CancelledError, WavelensError, explain_os_error
from wavelens.runtime.text import some_of

# In a folder, most unknown files are none of our business, but these are named like part of a capture.
_EXPECTED_NAME = re.compile(
    r"(?i)((kernel|api|copy|allocation)_trace\.csv|counter_collection\.csv|_results\.(json|db)"
    r"|\.trace\.json|rank[-_]?\d+[^/]*\.json|\.nsys-rep|\.pftrace)(\.gz|\.zst)?$"
)


class NoCaptureError(WavelensError):
    """None of the files can be read as it is."""


def recognize(file: InputFile) -> Recognized | None:
    """Return None for a file in no known format. A look-alike is refused by name."""
    if reason := _reason_among(LOOK_ALIKES, file):
        raise WavelensError(f"{file.name} {reason}")
    for format in FORMATS:
        if re.fullmatch(format.names, file.unpacked_name) or re.match(format.signs, file.head, re.DOTALL):
            found: Recognized | None = import_module(f"wavelens.readers.{format.reader}").recognize(file, format)
            if found:
                return found
    return None


def recognize_all(inputs: Inputs, notes: FileNotes, context: Context, cleanup: ExitStack) -> list[Recognized]:
    """Return the files in a known format, and note the others. Raise if there is nothing to read."""
    found: list[Recognized] = []
    reasons: dict[Path, str] = {}
    companions = set(inputs.companions)
    for path in [*without_members(inputs.files), *inputs.companions]:
        context.check()
        try:
            file = InputFile(path, inputs.folder, context, cleanup, is_named=path == inputs.path)
            if not (each := recognize(file)):
                reasons[path] = _why_unknown(file)
            elif path not in companions or each.only_devices or each.format.role is Role.CODE:
                found.append(each)
        except CancelledError:
            raise
        except WavelensError as error:
            reasons[path] = str(error)
        except OSError as error:
            reasons[path] = f"Cannot read {explain_os_error(error)}."
    if any(each.format.role is not Role.STACKS for each in found):
        for each in found:
            if each.format.role is Role.STACKS:
                notes.pass_over(
                    each.name, "unrelated", "is a CPU or memory profile, or a log like one, beside a GPU capture"
                )
        found = [each for each in found if each.format.role is not Role.STACKS]
    families = {_family(each.file.path) for each in found}
    unknown = {path: name_in(inputs.folder, path) for path in inputs.files if path in reasons}
    expected = [path for path in unknown if _EXPECTED_NAME.search(path.name) or _family(path) in families]
    for path, name in unknown.items():
        notes.unreadable(name, reasons[path], warn=path in expected)
    if all(each.only_devices for each in found):
        named = [path for path in unknown if not reasons[path].endswith((SUPPORTED, "is empty."))]
        if failed := list(unknown) if len(inputs.files) == 1 else expected or named:
            raise NoCaptureError(reasons[failed[0]])
        if not found or len(inputs.files) > 1:
            names = [name_in(inputs.folder, path) for path in inputs.files]
            seen = f"among {some_of(names, 5)}" if names else "(it is empty)"
            raise NoCaptureError(f"No capture in {inputs.path} {seen}. {SUPPORTED}")
    return found


def are_bystanders(paths: set[Path], before: Inputs, passed_over: set[str], is_stacks: bool, context: Context) -> bool:
    """Tell whether these files, which came, went or changed, were no part of a capture and would be none now."""
    known = {*before.files, *before.companions}
    roles = (Role.RECORDS, Role.ATTACHED, *[Role.STACKS] * is_stacks)
    for path in paths:
        if (path in known and name_in(before.folder, path) not in passed_over) or path.name.endswith("-wal"):
            return False
        with ExitStack() as cleanup, suppress(OSError, WavelensError):
            found = recognize(InputFile(path, before.folder, context, cleanup))
            if found and found.format.role in roles and not found.survey.is_export:
                return False
        context.check()
    return True


def _why_unknown(file: InputFile) -> str:
    if file.is_cut_off and not file.head:
        return f"{file.name} is compressed, and cut off (truncated) before any content."
    return f"{file.name} {_reason_among(NEAR_MISSES, file) or f'is in an unknown format. {SUPPORTED}'}"


def _reason_among(refusals: Iterable[Refusal], file: InputFile) -> str | None:
    for each in refusals:
        if re.fullmatch(each.names, file.unpacked_name.lower()) or re.match(each.signs, file.head, re.DOTALL | re.I):
            return each.reason
    return None


def _family(path: Path) -> str:
    """Return a name that is equal for `worker0.json` and `worker1.json`."""
    return re.sub(r"\d+", "0", path.name)
