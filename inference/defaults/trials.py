"""A trial, which is one model on one case, and the row of results that it leaves."""

import json
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from inference.defaults.gates import Check


def data_path(name: str) -> Path:
    """A file in the folder of real data sets."""
    return Path(os.environ["BAYESML_DATA"]) / name


class Findings(NamedTuple):
    """What a trial measured: the gated figures, and others by name."""

    checks: list[Check]
    figures: dict[str, float]


class Row(NamedTuple):
    """The result of a trial. An exception is a failure, and a warning is recorded but excuses nothing."""

    case: str
    model: str
    checks: list[Check]
    figures: dict[str, float]
    seconds: float = 0.0  # of CPU time
    warned: str = ""
    raised: str = ""

    @property
    def failed(self) -> bool:
        return bool(self.raised) or any(check.verdict == "FAIL" for check in self.checks)

    def __str__(self) -> str:
        cells = [f"{name} {value:.3f}" for name, value in self.figures.items()] + [str(check) for check in self.checks]
        cells += [f"{name} {text[:150]!r}" for name, text in (("raised", self.raised), ("warned", self.warned)) if text]
        return (
            f"{'FAIL' if self.failed else 'ok  '} {self.case} {self.model} [{self.seconds:.0f} s]: {'; '.join(cells)}"
        )

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, line: str) -> Self:
        fields = json.loads(line)
        return cls(**fields | {"checks": [Check(*check) for check in fields["checks"]]})


class Trial(NamedTuple):
    """A measurement still to be made. `case` is a path whose first step names the part of the study."""

    case: str
    model: str
    measure: Callable[[], Findings]

    def run(self) -> Row:
        start, findings, raised = time.process_time(), Findings([], {}), ""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                findings = self.measure()
            except Exception as error:
                raised = f"{type(error).__name__}: {error}"
        warned = " ".join(dict.fromkeys(str(warning.message) for warning in caught))
        return Row(self.case, self.model, *findings, time.process_time() - start, warned, raised)
