"""Each device's peak. Few captures record allocations, and only those load the code that analyses them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from wavelens.analysis.figures import Analysis, figure
from wavelens.diagnosis.finding import Finding
from wavelens.report.blocks import Block
from wavelens.report.section import Section
from wavelens.runtime.shaping import OPTIONAL, ListKind, Ranked

if TYPE_CHECKING:
    from wavelens.analysis.memory.usage import Usage
    from wavelens.report.memory import DeviceRow, Part


@dataclass(frozen=True)
class Memory:
    devices: Ranked["DeviceRow"]
    # At the peak of the device that `capture_memory` describes in full.
    purposes: list["Part"]


@dataclass(frozen=True)
class MemorySummary:
    memory: Memory | None = field(metadata=OPTIONAL)


def _usages(analysis: Analysis) -> list["Usage"]:
    """A scope narrows work, and a peak belongs to the whole capture."""
    if not analysis.row_counts.get("allocations") or analysis.scope.given:
        return []
    from wavelens.analysis.memory.usage import usages

    return usages(analysis)


def with_memory_faults(analysis: Analysis, findings: list[Finding]) -> list[Finding]:
    """Add the warnings about memory. Only a failure goes first, since bytes cannot be ranked against time."""
    if not (found := _usages(analysis)):
        return findings
    from wavelens.diagnosis.memory.rules import memory_findings

    faults = [each for each in memory_findings(analysis, found) if each.severity != "info"]
    fatal = [each for each in faults if each.severity == "critical"]
    warnings = max((place + 1 for place, each in enumerate(findings) if each.severity != "info"), default=0)
    return [*fatal, *findings[:warnings], *faults[len(fatal) :], *findings[warnings:]]


@figure
def _figures(analysis: Analysis) -> MemorySummary:
    if not (found := _usages(analysis)):
        return MemorySummary(None)
    from wavelens.report.memory import DeviceRow, most_telling, parts_of

    devices = Ranked.of(map(DeviceRow.of, found), ListKind.MINOR)
    return MemorySummary(Memory(devices, parts_of(most_telling(found), lambda each: each.purpose.value)))


def _memory(figures: MemorySummary) -> Iterator[Block]:
    if memory := figures.memory:
        from wavelens.report.memory import device_rows, part_rows

        yield device_rows(memory.devices)
        yield part_rows("purpose", memory.purposes)


SECTIONS = (Section("Memory", _figures, _memory, expendable=7, topic="Memory"),)
