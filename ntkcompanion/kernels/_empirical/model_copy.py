"""A private copy of the caller's module, so that the original is never converted, called or modified."""

import copy
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.hooks import RemovableHandle

from .model import GLOBAL_STATE_LOCK

Memo = dict[int, Any]  # copies by the `id` of their originals, as in `copy.deepcopy`
# By the `id` of an original tensor: a reference to it, and the module and attribute that hold its copy.
Replacements = dict[int, tuple[weakref.ref[Tensor], nn.Module, str]]


class ModelCopy(nn.Module):
    """A module that computes the same function as `model`, with its own parameters, buffers and attributes.

    `copy.deepcopy` fails on non-leaf tensors, locks and open files, and a closure in its result, such as a
    hook, would still read the original parameters. This class shares objects other than modules, tensors and
    containers, and replaces an original parameter or buffer by its copy in every call of a torch function.

    Distributed, data-parallel and compiled wrappers are bypassed, and so is reentrant checkpointing. Unless
    `dtype` is None, floating-point parameters and buffers are converted to it, and complex ones to its
    complex counterpart.
    """

    def __init__(self, model: nn.Module, *, dtype: torch.dtype | None) -> None:
        super().__init__()
        originals = [*model.parameters(), *model.buffers()]
        memo: Memo = {id(tensor): _copy_tensor(tensor, dtype) for tensor in originals}
        self.module = _copy_value(model, memo)
        self._replacements = {
            id(tensor): (weakref.ref(tensor), memo[id(module)], name)
            for module in model.modules()
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None
        }

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with self.redirect_calls():
            return self.module(*args, **kwargs)

    @contextmanager
    def redirect_calls(self) -> Iterator[None]:
        """Replace original tensors by their copies and bypass reentrant checkpointing, in this thread."""
        with _bypass_reentrant_checkpointing(), _TensorSubstitution(self._replacements):
            yield

    def get_original_parameters(self) -> list[Tensor]:
        """Return the initialized trainable parameters that were copied, here or by a nested `ModelCopy`."""
        copies = [module for module in self.modules() if isinstance(module, ModelCopy)]
        originals = [reference() for module in copies for reference, _, _ in module._replacements.values()]
        return [
            tensor
            for tensor in originals
            if tensor is not None and tensor.requires_grad and not nn.parameter.is_lazy(tensor)
        ]


@contextmanager
def _bypass_reentrant_checkpointing() -> Iterator[None]:
    """Make `checkpoint(function, ..., use_reentrant=True)` call `function` directly, in this thread.

    Reentrant checkpointing hides parameters from the graph, and supports neither `torch.autograd.grad` nor
    `torch.func`. torch has no switch to disable it, so its `apply` method is patched.
    """
    thread_id = threading.get_ident()

    def apply(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        if threading.get_ident() == thread_id:
            return function(*args)
        return original_apply(function, preserve_rng_state, *args)

    with GLOBAL_STATE_LOCK:
        original_apply = CheckpointFunction.apply
        with patch.object(CheckpointFunction, "apply", apply):
            yield


class _TensorSubstitution(TorchFunctionMode):
    """A thread-local mode that applies `replacements` to the arguments of torch functions.

    Each replacement is read from its module at call time, because `functional_call` reassigns the attribute.
    """

    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = {name: self._substitute_tensors(value) for name, value in kwargs.items()} if kwargs else {}
        return function(*map(self._substitute_tensors, args), **kwargs)

    def _substitute_tensors(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._substitute_tensors, value))
        if id(value) not in self._replacements:
            return value
        reference, module, name = self._replacements[id(value)]
        return getattr(module, name) if reference() is value else value


def _copy_tensor(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Copy the parameter or buffer `tensor` with its Python attributes, but without `.grad` and hooks."""
    if nn.parameter.is_lazy(tensor):
        lazy_type: Any = type(tensor)
        return lazy_type(requires_grad=tensor.requires_grad, device=tensor.device, dtype=tensor.dtype)
    if dtype is None or not (tensor.is_floating_point() or tensor.is_complex()):
        dtype = tensor.dtype
    elif tensor.is_complex():
        dtype = dtype.to_complex()
    result = tensor.detach().to(dtype, copy=True)
    if isinstance(tensor, nn.Parameter):
        result = nn.Parameter(result, tensor.requires_grad)
    vars(result).update(vars(tensor))
    return result


def _copy_value(value: Any, memo: Memo) -> Any:
    """Copy `value` recursively if it is a module, tensor, container or bound method. Otherwise return it."""
    if isinstance(value, str):  # fast path: every attribute name is a string
        return value
    if id(value) in memo:
        return memo[id(value)]
    result: Any
    if type(value) in (dict, OrderedDict):
        result = memo[id(value)] = type(value)()
        for key, item in value.items():
            result[_copy_value(key, memo)] = _copy_value(item, memo)
    elif type(value) is list:
        result = memo[id(value)] = []
        result.extend(_copy_value(item, memo) for item in value)
    elif type(value) in (tuple, set):
        result = type(value)(_copy_value(item, memo) for item in value)
    elif isinstance(value, nn.Module):
        result = _copy_module(value, memo)
    elif isinstance(value, Tensor):
        # A tensor computed from the parameters keeps its graph, so that the checks can detect its use.
        result = memo[id(value)] = value.detach().clone() if value.is_leaf else value.clone()
    elif isinstance(value, MethodType):
        result = MethodType(value.__func__, _copy_value(value.__self__, memo))
    elif type(value) is partial:
        result = partial(value.func, *_copy_value(value.args, memo), **_copy_value(value.keywords, memo))
    elif isinstance(value, RemovableHandle):  # a lazy layer uses a handle to remove its own hook
        result = copy.deepcopy(value, memo)
    else:
        result = value
    return result


def _copy_module(module: nn.Module, memo: Memo) -> nn.Module:
    result: nn.Module
    if isinstance(module, torch.jit.ScriptModule):  # its state is held in C++
        result = copy.deepcopy(module)
        for original, duplicate in zip(module.modules(), result.modules(), strict=True):
            memo[id(original)] = duplicate
            for name, tensor in (*original._parameters.items(), *original._buffers.items()):
                setattr(duplicate, name, _copy_value(tensor, memo))
        return result

    result = memo[id(module)] = object.__new__(type(module))
    vars(result).update(_copy_value(vars(module), memo))
    # Compiled functions are bound to the original, and a parallel wrapper involves other ranks or devices.
    vars(result).pop("_compiled_call_impl", None)
    if "_orig_mod" in result._modules:  # the wrapper that `torch.compile` returns
        vars(result)["forward"] = result.get_submodule("_orig_mod").__call__
    elif isinstance(result, nn.parallel.DistributedDataParallel | nn.DataParallel):
        vars(result)["forward"] = result.module.__call__
    return result
