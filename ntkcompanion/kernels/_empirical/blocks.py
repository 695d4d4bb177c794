"""Assembly of the kernel from per-example gradients, in blocks that fit in a memory limit.

A tile is a range of examples and a range of outputs. The gradients of a block of tiles are stored, and those
of the other tiles are computed again for each block.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._utils.devices import require_memory
from ..._utils.progress import make_progress_bar
from ...exceptions import InsufficientMemoryError
from .._matrices import allocate_tensor, iter_slices
from .function import ModelFunction
from .gradients import Gradients, KernelForm, concatenate_gradients
from .inputs import Examples
from .layerwise import LayerwiseGradients
from .loop import JacobianGradients
from .model import get_model_device, get_trainable_parameters

_MAX_BATCH_BYTES = {"cpu": 2**27, "cuda": 2**30}  # enough to amortize the dispatch of each operator
_MAX_PRODUCT_BYTES = {"cpu": 2**23, "cuda": 2**27}

GradientMethod = JacobianGradients | LayerwiseGradients


class _Tile(NamedTuple):
    rows: slice
    outputs: slice


class _BlockSizes(NamedTuple):
    output_count: int  # outputs per tile, which share a forward pass
    batch_size: int  # examples per forward pass
    tile_size: int  # examples per tile
    block_size: int  # tiles whose gradients are stored at the same time
    product_size: int  # elements per temporary tensor of inner products
    peak_bytes: int


def compute_max_batch_elements(function: ModelFunction, itemsize: int) -> int:
    """Return the number of intermediate elements above which a larger batch is not faster."""
    # If the weights exceed the cache, a larger batch amortizes the time to read them.
    weight_count = sum(parameter.numel() for parameter in get_trainable_parameters(function).values())
    return max(_MAX_BATCH_BYTES[get_model_device(function).type] // itemsize, weight_count)


def _compute_block_sizes(
    method: GradientMethod,
    function: ModelFunction,
    X: Examples,
    form: KernelForm,
    itemsize: int,
    memory: float,
) -> _BlockSizes:
    """Return the sizes that fit in `memory` bytes, for blocks of `X` with elements of `itemsize` bytes.

    Inner products get up to a tenth of `memory`. The rest holds the intermediate values of one batch, a block
    of tiles, one other tile, and its copy during concatenation.
    """
    product_size = int(min(memory / 40, _MAX_PRODUCT_BYTES[X.device.type])) // itemsize
    buffer_size = int(0.9 * memory / itemsize)
    if (min_size := method.count_peak_elements(1) + 3 * method.count_stored_elements(1)) > buffer_size:
        raise InsufficientMemoryError(
            f"memory={memory:,.0f} is too small for the gradient of one example; "
            f"increase it to at least {math.ceil((min_size + 1) * itemsize / 0.9):,} bytes"
        )

    # More outputs per tile save forward passes but reduce the block size, which affects speed more. The full
    # kernel needs all outputs in one block either way.
    output_count, min_capacity = function.output_count, 3 + (0 if form == "full" else min(len(X), 256))
    while output_count > 1 and (
        (peak_count := method.count_peak_elements(output_count)) > buffer_size / (4 if form == "full" else 2)
        or peak_count + min_capacity * method.count_stored_elements(output_count) > buffer_size
        or output_count * function.output_count > product_size  # the size of the cotangents
    ):
        output_count = math.ceil(output_count / 2)
    stored_count = method.count_stored_elements(output_count)
    peak_count = method.count_peak_elements(output_count)

    batch_size = max(1, min(buffer_size // 5, compute_max_batch_elements(function, itemsize)) // peak_count)
    capacity = (buffer_size - batch_size * peak_count) // stored_count  # in examples
    entry_size = {"trace": 1, "diagonal": output_count, "full": output_count**2}[form]
    tile_size = max(1, min(capacity // 8, math.isqrt(product_size // entry_size)))
    block_size = max(1, capacity // tile_size - 2)
    group_count = math.ceil(function.output_count / output_count) if form == "full" else 1
    peak_size = (
        min(capacity, (group_count + 2) * len(X)) * stored_count + min(batch_size, len(X)) * peak_count
    )
    peak_bytes = itemsize * (peak_size + 4 * product_size)
    return _BlockSizes(output_count, batch_size, tile_size, block_size, product_size, peak_bytes)


def _iter_blocks(
    n: int, k: int | None, output_count: int, form: KernelForm, sizes: _BlockSizes
) -> Iterator[tuple[list[_Tile], list[_Tile]]]:
    """Yield each block of tiles of `n` examples, and the tiles of `k` examples to multiply it by.

    If `k` is None, the kernel is symmetric, and these are the tiles that follow the block.
    """

    def make_tiles(example_count: int, output_slices: list[slice]) -> list[_Tile]:
        row_slices = iter_slices(0, example_count, sizes.tile_size)
        return [_Tile(rows, outputs) for rows in row_slices for outputs in output_slices]

    all_slices = iter_slices(0, output_count, sizes.output_count)
    for output_slices in [all_slices] if form == "full" else [[outputs] for outputs in all_slices]:
        tiles = make_tiles(n, output_slices)
        for block in iter_slices(0, len(tiles), sizes.block_size):
            yield tiles[block], tiles[block.stop :] if k is None else make_tiles(k, output_slices)


def compute_blocked_kernel(
    method: GradientMethod,
    function: ModelFunction,
    all_examples: list[Examples],
    form: KernelForm,
    dtype: torch.dtype,
    memory: float,
) -> Tensor:
    """Return the kernel between the first and the last of `all_examples`, in the given `form`."""
    X, Z, output_count = all_examples[0], all_examples[-1], function.output_count
    stored, streamed = (Z, X) if len(Z) < len(X) else (X, Z)  # storing fewer examples needs fewer blocks
    sizes = _compute_block_sizes(method, function, stored, form, dtype.itemsize, memory)
    output_axis_count = ("trace", "diagonal", "full").index(form)
    K = _allocate_kernel((len(X), len(Z), *[output_count] * output_axis_count), dtype, X.device, sizes)

    def compute_tile_gradients(examples: Examples, tile: _Tile) -> Gradients:
        indices = torch.arange(output_count, device=X.device)
        cotangents = indices[tile.outputs, None] == indices
        batches = examples.iter_batches(sizes.batch_size, tile.rows)
        example_count = len(range(len(examples))[tile.rows])
        return concatenate_gradients(
            (method.compute_gradients(b, cotangents) for b in batches), example_count
        )

    def add_products(tile: _Tile, gradients: Gradients, other_tile: _Tile, other: Gradients) -> None:
        values = gradients.compute_inner_products(other, form, sizes.product_size)
        transposed = values.permute(1, 0, 3, 2) if form == "full" else values.transpose(0, 1)
        index = (tile.rows, other_tile.rows, tile.outputs, other_tile.outputs)[: K.ndim]
        transposed_index = (other_tile.rows, tile.rows, other_tile.outputs, tile.outputs)[: K.ndim]
        if gradients is other:
            K[index] += (values + transposed) / 2
            return
        if stored is X:
            K[index] += values
        if stored is Z:
            K[transposed_index] += transposed

    blocks = list(_iter_blocks(len(stored), None if Z is X else len(streamed), output_count, form, sizes))
    tile_count = sum(len(block) + len(other_tiles) for block, other_tiles in blocks)
    with make_progress_bar(
        "empirical_ntk", tile_count, 0, unit="tile", show_in_batch_mode=False
    ) as progress_bar:
        for block, other_tiles in blocks:
            block_gradients = []
            for tile in block:
                block_gradients.append(compute_tile_gradients(stored, tile))
                for pair in zip(block, block_gradients, strict=False) if Z is X else ():
                    add_products(*pair, tile, block_gradients[-1])
                progress_bar.update()
            for tile in other_tiles:
                gradients = compute_tile_gradients(streamed, tile)
                for pair in zip(block, block_gradients, strict=True):
                    add_products(*pair, tile, gradients)
                del gradients  # free it before the next tile is computed
                progress_bar.update()
    return K


def _allocate_kernel(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, sizes: _BlockSizes
) -> Tensor:
    """Return zeros of the given `shape`, if they fit in the free memory together with the gradients."""
    description = f"a {' × '.join(f'{size:,}' for size in shape)} kernel matrix"
    require_memory(dtype.itemsize * math.prod(shape) + sizes.peak_bytes, description, device)
    return allocate_tensor(shape, dtype, device).zero_()
