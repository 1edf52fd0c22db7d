"""What became of each input file, for the table `files` and for the warnings."""

from dataclasses import dataclass, field

from wavelens.model.problems import Fault, PassedOver, Problem
from wavelens.readers.formats import SUPPORTED
from wavelens.runtime.replies import Json


@dataclass
class FileNotes:
    # Each reason continues a sentence that starts with the file's name.
    passed_over: dict[str, tuple[PassedOver, str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def pass_over(self, name: str, kind: PassedOver, reason: str, *, warn: bool = False) -> None:
        """Warn where the user may believe that the file is part of the capture."""
        self.passed_over[name] = kind, reason
        if warn:
            self.problems.append(Problem(Fault.PASSED_OVER, name, location=f"it {reason}"))

    def unreadable(self, name: str, error: str, *, warn: bool = True) -> None:
        sentence = error.removesuffix(SUPPORTED).rstrip(". ")
        reason = sentence.removeprefix(f"{name} ")
        self.pass_over(name, "unreadable", f"could not be read: {sentence}" if reason == sentence else reason)
        if warn:
            self.problems.append(Problem(Fault.UNREADABLE_FILE, name, location=sentence))

    def rows(self) -> list[Json]:
        return [
            {"name": name, "passed_over": why, "passed_over_kind": kind}
            for name, (kind, why) in self.passed_over.items()
        ]
