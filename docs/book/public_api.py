"""The contents of the book's API reference: the `__all__` of each public module."""

import inspect
from dataclasses import dataclass
from importlib import import_module

PUBLIC_MODULES = [
    "kernels",
    "estimators",
    "networks",
    "datasets",
    "exceptions",
    "regression",
    "stopping",
    "harmonics",
    "hermite",
    "risk",
    "even_design",
    "seeding",
    "experiments",
    "experiments.simulated",
    "experiments.mnist",
    "sweep",
    "report",
]


@dataclass(frozen=True)
class Member:
    """A public function or class."""

    name: str
    is_class: bool


def get_public_api() -> dict[str, list[Member]]:
    """Return the functions and classes of each of `PUBLIC_MODULES`. Its docstring describes its constants."""
    public_api = {}
    for module_name in PUBLIC_MODULES:
        module = import_module(f"ntkcompanion.{module_name}")
        values = {name: getattr(module, name) for name in module.__all__}
        public_api[module_name] = [
            Member(name, inspect.isclass(value)) for name, value in values.items() if callable(value)
        ]
    return public_api
