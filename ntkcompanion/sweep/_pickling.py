"""Serialization of a user's code by value, and a hash of the same objects that is equal in every process.

Workers run only the serialized objects and installed libraries, so the hash covers all of the user's code.
"""

import dis
import functools
import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle
import torch

from ..exceptions import InputError
from ._user_modules import find_user_modules, is_library_module

_CACHED_FUNCTION_TYPE = type(functools.cache(len))
_DYNAMIC_IMPORT_NAMES = {"__import__", "import_module", "import_function"}
_IMPORT_SYSTEM_NAMES = {"__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__"}
_CODE_FIELDS = (  # all that affect execution, other than the constants; no file names or line numbers
    *("co_code", "co_exceptiontable", "co_flags", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)

UserModules = dict[str, ModuleType]


@contextmanager
def register_user_modules() -> Iterator[UserModules]:
    """Make cloudpickle serialize the user's modules by value within this block, and yield them."""
    modules = find_user_modules()
    unregistered = [modules[name] for name in modules.keys() - cloudpickle.list_registry_pickle_by_value()]
    for module in unregistered:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield modules
    finally:
        for module in unregistered:
            cloudpickle.unregister_pickle_by_value(module)


def serialize(value: object, user_modules: UserModules) -> tuple[bytes, list[ModuleType]]:
    """Return the pickle of `value`, and those of `user_modules` whose code it contains."""
    file = io.BytesIO()
    pickler = _ByValuePickler(file, user_modules)
    pickler.dump(value)
    return file.getvalue(), [user_modules[name] for name in pickler.module_names & user_modules.keys()]


def hash_object(value: object, user_modules: UserModules) -> str:
    """Return a hash of everything that `serialize` writes for `value`, other than line numbers."""
    hasher = hashlib.sha256()
    _HashPickler(SimpleNamespace(write=hasher.update), user_modules).dump(value)
    return hasher.hexdigest()


class _ModuleCopy:
    """A substitute for a module, whose attributes are the globals `namespace` of the module's functions."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def _make_cached_function(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**options)(function)


def _make_compiled_function(function: Callable[..., Any], signatures: Any, options: dict[str, Any]) -> Any:
    import numba

    return numba.jit(signatures, **options)(function)


class _ByValuePickler(cloudpickle.Pickler):
    """A pickler whose output, when loaded, neither imports nor modifies any of the user's code."""

    def __init__(self, file: Any, user_modules: UserModules) -> None:
        super().__init__(file)
        self.user_modules = user_modules
        self.module_names: set[str] = set()  # of the modules whose code has been pickled

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value.__name__ in self.user_modules:
            # cloudpickle's own copy fails on circular imports, and does not share its functions' globals.
            self.module_names.add(value.__name__)
            state = {name: item for name, item in vars(value).items() if name not in _IMPORT_SYSTEM_NAMES}
            return _ModuleCopy, (self.globals_ref.setdefault(id(vars(value)), {}),), state
        if isinstance(value, _CACHED_FUNCTION_TYPE) and self._is_user_module(value.__module__):
            return _make_cached_function, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):  # it holds a lock in Python 3.11
            return type(value), (value.func,), {"attrname": value.attrname}
        if type(value).__module__ == "numba.core.registry" and self._is_user_module(value.__module__):
            # Numba's own pickle reuses earlier machine code, which has the earlier values of the globals.
            signatures = None if value._can_compile else value.nopython_signatures
            options = {"locals": value.locals, **value.targetoptions}
            return _make_compiled_function, (value.py_func, signatures, options)
        reduction = super().reducer_override(value)
        if reduction is NotImplemented or len(reduction) == 2:  # by reference, or a built-in type
            return reduction
        self.module_names.add(value.__module__)
        if isinstance(value, FunctionType):
            if self._is_user_module(value.__globals__.get("__name__")):
                _require_no_local_imports(value.__code__)
            return reduction
        # With its tracking ID, loading a class would overwrite the original's methods in the same process.
        constructor, (*arguments, _tracking_id, extra), *remainder = reduction
        return constructor, (*arguments, None, extra), *remainder

    def _is_user_module(self, name: str | None) -> bool:
        return name == "__main__" or name in self.user_modules or name not in sys.modules


class _HashPickler(_ByValuePickler):
    """A pickler that omits addresses, set order and interpreter caches. Its output cannot be loaded."""

    def persistent_id(self, value: Any) -> Any:  # unlike `reducer_override`, it receives built-in types
        if type(value) is str:
            return sys.intern(value)  # pickle's output depends on which equal strings are identical
        if type(value) in (set, frozenset):
            return [type(value), sorted(hash_object(item, self.user_modules) for item in value)]
        if isinstance(value, CodeType):
            fields = [getattr(value, name) for name in _CODE_FIELDS]
            return [repr(fields), [hash_object(item, self.user_modules) for item in value.co_consts]]
        return None

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
            content = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            header = [value.dtype, value.device, value.shape, value.requires_grad, vars(value)]
            return type(value), (header, content.view(torch.uint8).numpy())
        if isinstance(value, TypeVar):  # its pickle has a random ID
            return TypeVar, (value.__name__,)
        reduction = super().reducer_override(value)
        if isinstance(value, type | FunctionType) and reduction is not NotImplemented and len(reduction) > 2:
            attributes, slots = reduction[2]
            slots.pop("_cloudpickle_submodules", None)  # depends on what has been imported so far
            for name in ("__slotnames__", "__firstlineno__"):
                attributes.pop(name, None)
        return reduction


def _require_no_local_imports(code: CodeType) -> None:
    """Raise `InputError` if `code` may import a user's module when it runs, which no pickle would contain."""
    names = _DYNAMIC_IMPORT_NAMES.intersection(code.co_names)
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for level, instruction in zip(instructions, instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME" and (
            level.argval or not is_library_module(instruction.argval)
        ):
            names.add(f"import {instruction.argval or '.'}")
    if names:
        raise InputError(
            f"{code.co_qualname} uses `{min(names)}` in its body, so the sweep cannot send or hash that "
            "module; move the import to the top of the file or cell"
        )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _require_no_local_imports(constant)
