"""What each method asks, and what a partition does for it."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from distnoise.errors import InputError, nearest

if TYPE_CHECKING:
    from distnoise.methods.base import Method

METHODS = {
    "committee": "committee.method.Committee",
    "partitioning": "partitioning.method.Partitioning",
    "classification": "classification.method.Classification",
    "cost-guided": "classification.method.CostGuided",
    "cnc-nos": "cnc_nos.CncNos",
    "cluster": "cluster.ClusterCorrection",
    "mr-knn": "mr_knn.MrKnnScan",
}
"""Where each method's class is. They are imported on use, as some need libraries that are slow to load."""


def method_class(name: str) -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. {nearest(name, METHODS)}")
    module, _, attribute = METHODS[name].rpartition(".")
    found: type[Method] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found


def import_every_method() -> None:
    """Define every message's class, which a site must do before it can read messages."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)


def make_method(method: "str | type[Method]", parameters: Mapping[str, Any]) -> "Method":
    """Check the parameters against the method's fields. Text is converted, as `--set` gives nothing else."""
    import msgspec

    kind = method_class(method) if isinstance(method, str) else method
    name = kind.name
    # NumPy's scalars, which a parameter search hands over, are not the numbers that msgspec expects.
    plain = {
        key.replace("-", "_"): value.item() if getattr(value, "shape", None) == () else value
        for key, value in parameters.items()
    }
    for key in plain.keys() - kind.__struct_fields__:
        raise InputError(f"The method {name} has no parameter {key!r}. {nearest(key, kind.__struct_fields__)}")
    try:
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"A parameter of {name} is not valid: {error}.".replace("$.", "")) from None
