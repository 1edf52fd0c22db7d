"""Findings as a block, each with its evidence as figures and tables."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import replace

from wavelens.diagnosis.finding import Finding
from wavelens.report.blocks import TEXT_WIDTH, Column, Findings, Rows, ShownFinding, Stat, Stats
from wavelens.report.units import Unit, saving_text
from wavelens.runtime.replies import Json
from wavelens.runtime.shaping import UNROUNDED, Ranked, shaped

_UNITS = {"ns": Unit.NS, "percent": Unit.PERCENT, "bytes": Unit.BYTES}
_SPELLINGS = {"gigabytes": "GB", "gb": "GB", "gflops": "GFLOP", "teraflops": "TFLOP", "flops": "FLOPs"}
_CAPITALS = re.compile(r"\b(lds|simd|gpu|l[12]|[vs]gpr)(?=s?\b)")


def findings_block(findings: Iterable[Finding]) -> Findings:
    return Findings(
        [
            ShownFinding(
                replace(each, evidence={}),
                _key(each),
                saving_text(each.saving),
                _blocks(shaped(each.evidence, TEXT_WIDTH, UNROUNDED)),
            )
            for each in findings
        ]
    )


def _key(finding: Finding) -> str:
    """The evidence is rounded first, since a parallel sum can differ in its last digits."""
    figures = repr(shaped({"subject": finding.subject, "evidence": finding.evidence}, TEXT_WIDTH))
    return f"{finding.id}-{zlib.crc32(figures.encode()):x}"


def _blocks(evidence: Json) -> list[Stats | Rows]:
    given = {key: value.first() if isinstance(value, Ranked) else value for key, value in evidence.items()}
    given = {key: value for key, value in given.items() if value not in (None, [])}
    tables = {key: value for key, value in given.items() if isinstance(value, list) and isinstance(value[0], dict)}
    stats = Stats("", [Stat(_label(key), _text(key, value)) for key, value in given.items() if key not in tables])
    return [*[stats] * bool(stats), *map(_table, tables.values())]


def _table(rows: list[Json]) -> Rows:
    def column(key: str) -> Column[Json]:
        is_number = all(isinstance(row.get(key), int | float | None) for row in rows)
        return Column(
            _label(key),
            Unit.NUMBER if is_number else Unit.TEXT,
            lambda row: row.get(key) if is_number else _text(key, row.get(key)),
            text=lambda row: _text(key, row.get(key)),
        )

    keys = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    return Rows.of("row", rows, *map(column, keys))


def _words(key: str) -> list[str]:
    return re.sub("(?=[A-Z])", " ", key).lower().split()


def _label(key: str) -> str:
    """Leave out the unit that ends a key, since its figure shows that."""
    *words, last = _words(key)
    words += [] if words and last in _UNITS else ["time" if last == "ns" else last]
    text = " ".join(_SPELLINGS.get(word, word) for word in words)
    text = "of peak" if key == "peakPercent" else re.sub(" per s(econd)?$", "/s", text)
    return _CAPITALS.sub(lambda found: found[0].upper(), text)


def _text(key: str, value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(_text(key, item) for item in value)
        case dict():
            return " · ".join(f"{_label(name)} {_text(name, item)}" for name, item in value.items() if item is not None)
    return _UNITS.get(_words(key)[-1], Unit.NUMBER).text(value)
