"""What the reports read of an audit."""

from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.hosts.fit_description import FitDescription
from zamrobust.influence.concentration import Concentration


class Subject(Protocol):
    """An audit's result, and the parts that are computed only if a report shows them."""

    result: AuditResult

    @property
    def fit_description(self) -> FitDescription: ...

    @property
    def concentrations(self) -> Mapping[str, Concentration]: ...

    @property
    def known_singles(self) -> Mapping[str, pd.Index | None]: ...


Subjects = Mapping[str, Subject]
