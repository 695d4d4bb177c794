"""The empirical neural tangent kernel as a matrix-free SciPy operator."""

import ctypes
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._utils.progress import make_progress_bar
from ..._utils.threads import can_use_torch_threads, run_in_threads
from ..._utils.validation import require_nonnegative
from .._matrices import iter_slices
from .cached_graph import SavedTensorHooks
from .checks import require_trainable_module, validate_model
from .function import ModelFunction, OutputFunction, prepare_model
from .inputs import Batch, Examples, Inputs, read_examples, select_rows
from .layers import LayerCallRecorder
from .model import fork_rng, get_trainable_parameters
from .products import BatchJacobian, JacobianFactory

_BATCH_BYTES = {"cpu": 2**23, "cuda": 2**28}  # a CPU is faster on activations that fit in its cache
_MAX_BATCH_SIZE = {"cpu": 2**10, "cuda": 2**14}
_TRIM_INTERVAL = 32  # batches of a product between calls of `_trim_heap`


class EmpiricalNTKOperator(LinearOperator):
    """The full tangent kernel K = JJᵀ of a torch module, as a linear operator that never forms K.

        K[i·C + c, j·C + d] = ⟨∂f_c(xᵢ)/∂θ, ∂f_d(xⱼ)/∂θ⟩

    This is entry [i, j, c, d] of `empirical_ntk(model, X, outputs="full")`, so a vector is an (n, C) array
    flattened by `ravel()`. A product J(Jᵀv) takes time linear in n. Pass the operator to the solvers in
    `scipy.sparse.linalg`, such as `eigsh`, `cg` and `lobpcg`.

    `model` and `X` are copied: the operator never modifies them, and ignores later changes to them.

    Parameters
    ----------
    model : torch.nn.Module
        The network f, with the trainable parameters θ. It must be deterministic and process examples
        independently, so call `model.eval()` if it has dropout or batch normalization.
    X : array-like, torch.Tensor, mapping, tuple or torch.utils.data.DataLoader
        n examples, as in `empirical_ntk`. A `DataLoader` is read once, and must not shuffle.
    output_fn : callable, optional
        A function from the result of `model` to the C outputs per example. The default uses all outputs.
    dtype : {torch.float64, torch.float32}, default=torch.float64
        The precision of the model's copy and of the operator.
    memory : float, default=5e8
        The maximum number of bytes for cached activations, excluding the copies of `model` and `X`. A product
        takes about twice as long on the examples that do not fit.

    Attributes
    ----------
    shape : tuple of int
        (n·C, n·C).
    dtype : numpy.dtype
        The NumPy equivalent of the argument `dtype`.
    output_count : int
        C, the number of outputs per example.
    method_counts : dict of str to int
        The number of examples that each method handles: "cached graph", "forward mode", "double backward",
        "cached Jacobian" or "loop".

    Raises
    ------
    InputError
        If `X` is invalid, or `model` is random, depends on the batch, or is not differentiable.

    Examples
    --------
    A linear model with a bias has the kernel xᵀz + 1, which is [[2, 2], [2, 6]] here.

    >>> from torch import nn
    >>> from ntkcompanion import EmpiricalNTKOperator
    >>> K = EmpiricalNTKOperator(nn.Linear(2, 1), [[1.0, 0.0], [1.0, 2.0]])
    >>> K @ [1.0, 1.0]
    array([4., 8.])
    """

    def __init__(
        self,
        model: nn.Module,
        X: Inputs,
        *,
        output_fn: OutputFunction | None = None,
        dtype: torch.dtype = torch.float64,
        memory: float = 5e8,
    ) -> None:
        require_trainable_module(model)
        require_nonnegative(memory=memory)
        self._jacobians: list[BatchJacobian] = []
        with torch.inference_mode(False), torch.enable_grad():
            examples = read_examples("X", X, model)
            function = prepare_model(model, [examples], output_fn=output_fn, dtype=dtype)
            validate_model(function, [examples])
        with (
            _enable_higher_derivatives(examples.device),
            make_progress_bar(
                "NTK operator", len(examples), 0, unit="example", show_in_batch_mode=False
            ) as bar,
        ):
            factory = JacobianFactory(function, memory)
            for batch in _iter_batches(function, examples):
                self._jacobians.append(factory.make_jacobian(batch))
                bar.update(len(self._jacobians[-1]))
                _trim_heap()

        self.output_count = function.output_count
        self.method_counts: dict[str, int] = {}
        self._device, self._tensor_dtype = examples.device, dtype
        self._product_count, self._product_seconds = 0, 0.0
        for jacobian in self._jacobians:
            self.method_counts[jacobian.method] = self.method_counts.get(jacobian.method, 0) + len(jacobian)
        size = len(examples) * self.output_count
        super().__init__(np.float32 if dtype == torch.float32 else np.float64, (size, size))

    def _matvec(self, vector: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(vector):
            return self._matvec(vector.real) + 1j * self._matvec(vector.imag)
        result_dtype = np.result_type(self.dtype, vector.dtype)
        values = np.asarray(vector, dtype=np.float64).reshape(-1, self.output_count)
        # Normalization prevents underflow in float32, and in a layer whose solver has an absolute tolerance.
        scale = np.abs(values).max() or 1.0
        with _enable_higher_derivatives(self._device):
            product = self._compute_product(torch.tensor(values / scale).to(self._device, self._tensor_dtype))
        return (scale * product.cpu().double().numpy().ravel()).astype(result_dtype)

    def _compute_product(self, v: Tensor) -> Tensor:
        """Return J(Jᵀv) for `v` of shape (n, C), in two passes over the batches."""
        self._product_count += 1
        start_time = time.perf_counter()
        label, batch_sizes = f"NTK product {self._product_count}", list(map(len, self._jacobians))
        with make_progress_bar(
            label, 2 * len(self._jacobians), 0, unit="batch", show_in_batch_mode=False
        ) as bar:
            if self._product_seconds > 1:  # a solver can take minutes although each product is under a second
                bar.delay = 0.1

            def iter_results(tasks: Sequence[Callable[[], Tensor]]) -> Iterator[Tensor]:
                for count, result in enumerate(self._run_tasks(tasks), start=1):
                    yield result
                    bar.update()
                    # Cached graphs alone do not grow the heap, and trimming would cost page faults.
                    if count % _TRIM_INTERVAL == 0 and set(self.method_counts) != {"cached graph"}:
                        _trim_heap()

            pairs = zip(self._jacobians, v.split(batch_sizes), strict=True)
            w = reduce(Tensor.add_, iter_results([partial(J.compute_vjp, rows) for J, rows in pairs]))
            results = iter_results([partial(J.compute_jvp, w) for J in self._jacobians])
            product = torch.empty_like(v)
            for result, rows in zip(results, product.split(batch_sizes), strict=True):
                rows.copy_(result.detach())
        self._product_seconds += time.perf_counter() - start_time
        return product

    def _run_tasks(self, tasks: Sequence[Callable[[], Tensor]]) -> Iterator[Tensor]:
        """Yield the results of `tasks`, one per batch. Parallelizable batches take one thread each."""
        thread_count = torch.get_num_threads() if can_use_torch_threads() else 1
        for group in iter_slices(0, len(tasks), thread_count):
            if 1 < thread_count == sum(jacobian.is_parallelizable for jacobian in self._jacobians[group]):
                yield from run_in_threads(tasks[group])
            else:
                yield from (task() for task in tasks[group])

    def _adjoint(self) -> "EmpiricalNTKOperator":
        return self

    _transpose = _adjoint


@contextmanager
def _enable_higher_derivatives(device: torch.device) -> Iterator[None]:
    """Enable autograd and disable fused attention, which has neither a forward mode nor a double backward.

    `fork_rng` holds the global lock, which serializes the use of the model's copy and of forward mode.
    """
    with fork_rng(device), torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        yield


def _trim_heap() -> None:
    """Return the free pages of glibc's heap to the operating system.

    Cached graphs are allocated between large temporary tensors, which fragments the heap. Without trimming,
    the resident memory grows by about twice the size of the cache.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _iter_batches(function: ModelFunction, examples: Examples) -> Iterator[Batch]:
    """Yield `examples` in batches whose activations take `_BATCH_BYTES`, or as much as the parameters.

    Each batch has an overhead that is proportional to the number of parameters.
    """
    device = examples.device
    parameter_bytes = sum(parameter.nbytes for parameter in get_trainable_parameters(function).values())
    batch_bytes = max(_BATCH_BYTES[device.type], parameter_bytes)
    # This option of an embedding scales its gradient by the number of occurrences in the whole batch.
    scales_by_frequency = any(getattr(module, "scale_grad_by_freq", False) for module in function.modules())
    max_batch_size = 1 if scales_by_frequency else _MAX_BATCH_SIZE[device.type]
    for chunk in examples.chunks:
        chunk_examples = Examples([chunk], examples.structure, device)
        example_bytes = _measure_example_bytes(function, next(chunk_examples.iter_batches(1)))
        batch_size = min(max_batch_size, max(1, batch_bytes // max(1, example_bytes)))
        yield from chunk_examples.iter_batches(batch_size)


def _measure_example_bytes(function: ModelFunction, example: Batch) -> int:
    """Estimate the peak number of bytes that each additional copy of `example` adds to a batch.

    This is what autograd retains, or a quarter of all activations in float64 if that is more: the activations
    of frozen layers are not retained, but need memory during the forward pass.
    """
    byte_counts = []
    with suppress(RuntimeError):  # a model that calls torch.func.grad does not support the hooks
        for count in (1, 2):
            with SavedTensorHooks(function) as hooks, LayerCallRecorder({}) as recorder:
                function(select_rows(example, [0] * count))
            byte_counts.append(np.array([hooks.byte_count, 8 * recorder.element_count // 4]))
        return int(max(byte_counts[1] - byte_counts[0]))
    return 8 * function.activation_count
