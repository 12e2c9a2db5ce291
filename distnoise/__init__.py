"""Find and fix wrong labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distnoise.errors import DistnoiseError, InputError
from distnoise.version import __version__

if TYPE_CHECKING:
    from distnoise.api import scan
    from distnoise.cleaning.apply import apply
    from distnoise.estimators.filters import (
        CNCNOS,
        ClassificationFilter,
        ClusterCorrector,
        CommitteeFilter,
        CostGuidedFilter,
        PartitioningFilter,
    )
    from distnoise.estimators.multilabel import MLKNN, MrKNN
    from distnoise.estimators.rate import estimate_noise_rate
    from distnoise.results.result import ScanResult
    from distnoise.sites.guard.policy import Policy

# Imported on first use, so that `distnoise --help` loads no numerical library.
_HOMES = {
    "scan": "api",
    "apply": "cleaning.apply",
    "ScanResult": "results.result",
    "Policy": "sites.guard.policy",
    "estimate_noise_rate": "estimators.rate",
    "CommitteeFilter": "estimators.filters",
    "PartitioningFilter": "estimators.filters",
    "ClassificationFilter": "estimators.filters",
    "CostGuidedFilter": "estimators.filters",
    "CNCNOS": "estimators.filters",
    "ClusterCorrector": "estimators.filters",
    "MrKNN": "estimators.multilabel",
    "MLKNN": "estimators.multilabel",
}

__all__ = [
    "CNCNOS",
    "MLKNN",
    "ClassificationFilter",
    "ClusterCorrector",
    "CommitteeFilter",
    "CostGuidedFilter",
    "DistnoiseError",
    "InputError",
    "MrKNN",
    "PartitioningFilter",
    "Policy",
    "ScanResult",
    "__version__",
    "apply",
    "estimate_noise_rate",
    "scan",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distnoise' has no attribute {name!r}")
    return getattr(import_module(f"distnoise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
