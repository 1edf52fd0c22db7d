"""What reading a capture found: its runs, files and problems."""

from typing import get_args

from wavelens.model.problems import PassedOver
from wavelens.model.schema.columns import Column, Table, integer, text

TABLES = (
    Table(
        "runs",
        "Separate executions of the program. Times compare only within a run and host.",
        (
            integer("run"),
            text("name"),
            text("format", "As reports name it"),
            text("format_id", "A name of the format that never changes"),
            Column("serialized", "BOOLEAN", "Counter collection ran its kernels one at a time"),
            Column("repeats", "BOOLEAN", "A further counter pass over run 0's program"),
            integer("world_size", "Ranks in the job, where recorded"),
            text("versions", "Of the runtime, driver and tracer, where recorded"),
        ),
    ),
    Table(
        "files",
        "Each input file, and whether it was read.",
        (
            text("name"),
            integer("run"),
            text("passed_over", "Why it was not read; null if it was"),
            text("passed_over_kind", ", ".join(get_args(PassedOver))),
            text("dropped", "Its events that no table holds, counted by kind"),
        ),
    ),
    Table(
        "problems",
        "What was repaired, left out or found doubtful while reading.",
        (
            text("kind"),
            text("file"),
            integer("count"),
            text("location", "Where it was first met"),
            text("message"),
        ),
    ),
)
