"""What a job measured, in a form that merges with the other jobs of the same study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

PART = "measurements.json"


@dataclass
class Part:
    """One job's share of a study, as measurements.json stores it. A `unit` is a source, or a few-shot backbone.

    `kind` is correlation, segmentation or fewshot, and `details` holds what that kind's report needs beside the rows.
    """

    kind: str
    whole: str  # the identity of the run that would do every job
    # For each source or backbone, in the whole table's order: each row's task or episode, which decides its shard.
    # A job leaves it empty for the sources of other jobs.
    plan: dict[str, list[int]]
    details: dict[str, Any]
    # A digest of each source's weights.
    models: dict[str, str] = field(default_factory=dict)
    # For each source or backbone, by the row's place in the plan.
    measured: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)

    def add(self, unit: str, place: int, row: dict[str, Any]) -> None:
        """Records the row at this place of the unit's plan."""
        self.measured.setdefault(unit, {})[str(place)] = row

    @property
    def notes(self) -> list[str]:
        """The remarks that the report shows."""
        return self.details.get("notes", [])

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The measured rows, in the order of the whole table."""
        units = (self.measured[unit] for unit in self.plan if unit in self.measured)
        return [rows[place] for rows in units for place in sorted(rows, key=int)]

    def missing(self, unit: str) -> set[int]:
        """The tasks or episodes that lack a row."""
        return {number for place, number in enumerate(self.plan[unit]) if str(place) not in self.measured.get(unit, {})}

    def completed(self) -> Part:
        """Without the sources that lack a row, whose fits would not be those of the whole run."""
        return replace(self, measured={unit: rows for unit, rows in self.measured.items() if not self.missing(unit)})


def retrained(parts: Sequence[Part]) -> list[str]:
    """The sources that jobs without a common cache have trained to different weights."""
    return [unit for unit in parts[0].plan if len({part.models[unit] for part in parts if unit in part.models}) > 1]


def merged(parts: Sequence[Part]) -> Part:
    """The parts of a study as one, without the rows of `retrained` sources, which do not belong together."""
    whole, left_out = parts[0], retrained(parts)
    for part in parts[1:]:
        whole = replace(
            whole,
            plan=_union(whole.plan, part.plan),
            models=part.models | whole.models,
            details=_union(whole.details, part.details) | {"notes": list(dict.fromkeys(whole.notes + part.notes))},
            measured=_union(whole.measured, part.measured),
        )
    return replace(whole, measured={unit: rows for unit, rows in whole.measured.items() if unit not in left_out})


def _union(first: Any, second: Any) -> Any:
    if not isinstance(first, dict) or not isinstance(second, dict):
        return second if first == [] and second else first
    return {key: _union(first[key], second.get(key)) if key in first else second[key] for key in first | second}
