"""The raw results: a JSON line for each contender in each run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.sweep import Point, peak


@dataclass
class Result:
    run: str  # when it began
    contender: str
    is_swept: bool = True  # False if the user fixed the client counts
    points: dict[str, list[Point]] = field(default_factory=dict)  # by workload
    failure: str | None = None
    took_s: float = 0

    def figure(self, workload: str) -> Point | None:
        return None if self.failure else peak(self.points.get(workload, []))


def append_result(path: Path, result: Result) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(result)), file=file)


def read_results(path: Path) -> list[Result]:
    return list(map(TypeAdapter(Result).validate_json, path.read_text().splitlines()))
