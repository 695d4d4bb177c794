"""The buffers for one batch size, the choice of threads, and the calls to the compiled steps."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ...._utils.threads import (
    OPENMP_ADDRESSES,
    can_use_torch_threads,
    limit_blas_to_one_thread,
    run_callback_in_threads,
)
from .._update_rule import UpdateRule
from . import products
from .job import JOB, LAYER, describe_stack
from .layers import CpuLayer
from .loops import MAX_BLOCK_SIZE
from .masks import CODE_BITS, TABLE_BYTES
from .padding import compute_padded_width, make_padded_zeros
from .simd import GROUP_SIZE, HALF_VECTOR_BYTES
from .steps import compile_prediction, compile_training

_COST_PER_WEIGHT = 16  # the approximate cost of one pass over W, in multiplications per weight
_MIN_COST_PER_TEAM_THREAD = 2**22  # multiplications, for each thread that shares a network
_MIN_COST_PER_TEAM = 2**20  # multiplications, for each thread that has its own networks
_TEAM_EFFICIENCY = 0.8  # the speedup per thread of sharing a network
_EMPTY_STACK = describe_stack(np.empty((0, 0, 0)))


def estimate_step_cost(layers: Sequence[CpuLayer], batch_size: int) -> int:
    """Return the multiplications in one network's dense forward pass, with the padding and the update."""
    weight_count = sum(
        layer.stored_W.shape[1] * compute_padded_width(layer.stored_W.shape[2], layer.W.dtype)
        for layer in layers
    )
    return (batch_size + _COST_PER_WEIGHT) * weight_count


def choose_threads(member_count: int, cost: int) -> tuple[int, int]:
    """Return the numbers of threads and of teams for `member_count` networks, each with a step of `cost`."""
    limit = torch.get_num_threads() if can_use_torch_threads() else 1
    team_size = max(1, min(limit, cost // _MIN_COST_PER_TEAM_THREAD))
    team_count = max(1, min(limit, member_count, member_count * cost // _MIN_COST_PER_TEAM))
    if member_count / math.ceil(member_count / team_count) >= _TEAM_EFFICIENCY * team_size:
        return team_count, team_count
    return team_size, 1


class Workspace:
    """The `JOB` that runs `layers` on batches of `batch_size` rows, and the buffers to which it points."""

    def __init__(self, layers: Sequence[CpuLayer], batch_size: int, *, is_training: bool) -> None:
        self._batch_size, self._thread_limit, self._dtype = (
            batch_size,
            torch.get_num_threads(),
            layers[0].W.dtype,
        )
        self._arrays: list[np.ndarray] = []
        member_count = len(layers[0].W)
        thread_count, team_count = choose_threads(member_count, estimate_step_cost(layers, batch_size))
        self._layer_records = self._describe_layers(layers, team_count, is_training)
        block_shape = batch_size, max(layer.W.shape[1] for layer in layers)
        max_nonzero_count = math.prod(min(size, MAX_BLOCK_SIZE) + GROUP_SIZE for size in block_shape)
        self._job = np.zeros((), JOB)
        self._set_fields(
            bounds=self._allocate_stack((thread_count, 3, MAX_BLOCK_SIZE), np.uintp),
            columns=self._allocate_stack((thread_count, 1, max_nonzero_count), np.uint32),
            values=self._allocate_stack((thread_count, 3, max_nonzero_count), self._dtype),
            active_widths=self._allocate_stack((thread_count, 1, len(layers)), np.intp),
            layers_address=self._layer_records.ctypes.data,
            layer_count=len(layers),
            member_count=member_count,
            thread_count=thread_count,
            team_count=team_count,
            gemm=products.get_gemm_address(self._dtype),
            **OPENMP_ADDRESSES,
        )
        if is_training and len(layers) > 1:
            self._prepare_mask_products(layers[-2], thread_count)

    def is_valid_for(self, batch_size: int) -> bool:
        """Return whether the job was made for `batch_size` and for torch's current thread limit."""
        return (self._batch_size, self._thread_limit) == (batch_size, torch.get_num_threads())

    def train_networks(
        self, X: np.ndarray, y: np.ndarray, row_indices: np.ndarray, step_count: int, rule: UpdateRule
    ) -> None:
        """Take `step_count` steps on `X`, (E, n, d), and `y`, (E, n, 1). `row_indices` is as in `JOB`."""
        self._set_fields(row_indices=describe_stack(row_indices), step_count=step_count, rule=rule)
        self._run_job(compile_training(self._dtype), X, y)

    def predict_outputs(self, X: np.ndarray, out: np.ndarray) -> None:
        """Write the outputs for `X`, (E, batch_size, d), into `out`, (E, batch_size, 1)."""
        self._set_fields(row_indices=_EMPTY_STACK)
        self._run_job(compile_prediction(self._dtype), X, out)

    def _run_job(self, callback: Any, X: np.ndarray, y: np.ndarray) -> None:
        self._set_fields(X=describe_stack(X), y=describe_stack(y))
        # Without torch's threads, BLAS keeps its own.
        with limit_blas_to_one_thread if can_use_torch_threads() else nullcontext():
            run_callback_in_threads(callback.ctypes, self._job.ctypes.data, int(self._job["thread_count"]))

    def _set_fields(self, **fields: Any) -> None:
        for name, value in fields.items():
            self._job[name] = value

    def _allocate_stack(self, shape: tuple[int, ...], dtype: Any) -> tuple[int, ...]:
        self._arrays.append(make_padded_zeros(shape, np.dtype(dtype)))
        return describe_stack(self._arrays[-1])

    def _prepare_mask_products(self, layer: CpuLayer, thread_count: int) -> None:
        """Allocate each thread's `MaskScratch` for `layer`, the last hidden layer."""
        n, dtype, (_, fan_in, fan_out) = self._batch_size, self._dtype, layer.W.shape
        self._set_fields(
            sample_codes=self._allocate_stack((thread_count, n, math.ceil(fan_out / CODE_BITS)), np.uint8),
            unit_codes=self._allocate_stack((thread_count, math.ceil(n / CODE_BITS), fan_out), np.uint8),
            transposed=self._allocate_stack(
                (thread_count, fan_out, HALF_VECTOR_BYTES // dtype.itemsize), dtype
            ),
            table=self._allocate_stack((thread_count, 1, TABLE_BYTES // dtype.itemsize), dtype),
            min_mask_density=products.compute_min_mask_density(n, fan_in, fan_out, dtype),
        )

    def _describe_layers(self, layers: Sequence[CpuLayer], team_count: int, is_training: bool) -> np.ndarray:
        """Allocate each layer's buffers for `team_count` teams, and return the `LAYER` records."""

        def allocate_buffer(rows: int, columns: int) -> tuple[int, ...]:
            return self._allocate_stack((team_count, rows, columns), self._dtype)

        n, records = self._batch_size, []
        h, grad_input = allocate_buffer(n, layers[0].W.shape[1]), _EMPTY_STACK
        for layer in layers:
            parameters = [layer.stored_W, layer.b, layer.stored_W_mean_squares, layer.b_mean_squares]
            self._arrays += parameters
            (_, fan_in, fan_out), (_, rows, columns) = layer.W.shape, layer.stored_W.shape
            out, delta, gradient = allocate_buffer(n, fan_out), _EMPTY_STACK, _EMPTY_STACK
            if is_training:
                delta, gradient = allocate_buffer(n, fan_out), allocate_buffer(rows + 1, columns)
            buffers = h, out, delta, grad_input, gradient
            density = products.compute_max_sparse_density(n, fan_in, fan_out, self._dtype)
            records.append((*map(describe_stack, parameters), *buffers, density))
            h, grad_input = out, delta
        return np.array(records, LAYER)
