"""`load`, a reader for each outside format, and the exports."""

import pkgutil
from importlib import import_module
from types import ModuleType


def modules_of(package: ModuleType) -> list[ModuleType]:
    """Import each module of `package`. They are sorted by their `ORDER`, 0 if they have none, then by name."""
    names = sorted(found.name for found in pkgutil.iter_modules(package.__path__))
    modules = [import_module(f"{package.__name__}.{name}") for name in names]
    return sorted(modules, key=lambda module: getattr(module, "ORDER", 0))
