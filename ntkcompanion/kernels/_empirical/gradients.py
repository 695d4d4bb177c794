"""Per-example gradients of a batch, in dense or factored form, and their inner products."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.linalg import matmul
from .._matrices import allocate_tensor

KernelForm = Literal["trace", "diagonal", "full"]

# The einsum subscripts of the right operand's output axis and of the result's, if the left operand's is c.
_OUTPUT_SUBSCRIPTS = {"trace": ("c", ""), "diagonal": ("c", "c"), "full": ("d", "cd")}


class Factors(NamedTuple):
    """The factors of a weight's gradient Σₜ gₜ aₜᵀ, or of its transpose, for n examples and c outputs.

    With `windows`, the rows of `a` are the pixels of an image, and aₜ concatenates those in window t.
    """

    a: Tensor  # (n, positions, fan_in), or the indices of one-hot vectors, (n, positions)
    g: Tensor  # (n, positions, c, fan_out)
    is_transposed: bool
    windows: Tensor | None = None  # (n, positions, window size), as indices of rows of `a`

    def select_examples(self, rows: slice) -> "Factors":
        """Return the factors of the examples `rows`."""
        windows = None if self.windows is None else self.windows[rows]
        return Factors(self.a[rows], self.g[rows], self.is_transposed, windows)


class Gradients(NamedTuple):
    """The gradients of c outputs for n examples. Each list entry covers different parameters.

    An entry of `dense` has the shape (n, c, size). An entry of `factored` holds terms whose sum is the
    gradient of one weight: there are several if, say, an embedding and a linear layer share the weight.
    """

    dense: list[Tensor]
    factored: list[list[Factors]]

    def compute_inner_products(self, other: "Gradients", form: KernelForm, buffer_size: int) -> Tensor:
        """Return the kernel between these n examples and the k of `other`, of shape (n, k, *output axes).

        Products of factors are computed in temporary tensors of about `buffer_size` elements.
        """
        total: Tensor | int = 0
        for left, right in zip(self.dense, other.dense, strict=True):
            total += _contract_outputs(left, right, form)
        for terms, other_terms in zip(self.factored, other.factored, strict=True):
            for term, other_term in product(terms, other_terms):
                total += _multiply_factors(term, other_term, form, buffer_size)
        return torch.as_tensor(total)


def _contract_outputs(left: Tensor, right: Tensor, form: KernelForm) -> Tensor:
    """Return the inner products of `left`, (n, c, size), and `right`, (k, d, size), in the given `form`."""
    if form == "trace":
        return matmul(left.flatten(1), right.flatten(1).T)
    if form == "diagonal":
        return (left.transpose(0, 1) @ right.permute(1, 2, 0)).permute(1, 2, 0)
    products = matmul(left.flatten(0, 1), right.flatten(0, 1).T)
    return products.view(*left.shape[:2], *right.shape[:2]).transpose(1, 2)


def _multiply_factors(left: Factors, right: Factors, form: KernelForm, buffer_size: int) -> Tensor:
    """Return the inner products of the gradients that `left` and `right` represent, in the given `form`."""
    (n, left_positions, c), (k, right_positions, d) = left.g.shape[:3], right.g.shape[:3]
    is_aligned = left.is_transposed == right.is_transposed
    output_count = c * d if form == "full" else 1 if form == "trace" and is_aligned else c
    if n * left_positions * k * right_positions * output_count > buffer_size and max(n, k) > 1:
        halves = slice(max(n, k) // 2), slice(max(n, k) // 2, None)
        if n >= k:
            parts = [
                _multiply_factors(left.select_examples(half), right, form, buffer_size) for half in halves
            ]
        else:
            parts = [
                _multiply_factors(left, right.select_examples(half), form, buffer_size) for half in halves
            ]
        return torch.cat(parts, dim=0 if n >= k else 1)

    a, g, other_a, other_g = (factor.flatten(0, 1) for factor in (left.a, left.g, right.a, right.g))
    if is_aligned:  # ⟨g aᵀ, g' a'ᵀ⟩ = (aᵀa') (gᵀg'), for every pair of positions
        products = _contract_outputs(g, other_g, form)
        input_products = _multiply_rows(a, other_a)
        if left.windows is not None:
            input_products = _sum_over_windows(input_products, left, right)
        products = products * input_products.view(len(g), -1, *[1] * (products.ndim - 2))
    else:  # ⟨g aᵀ, a' g'ᵀ⟩ = (gᵀa') (aᵀg')
        products = torch.einsum(
            "icj,ij{}->ij{}".format(*_OUTPUT_SUBSCRIPTS[form]),
            _multiply_rows(g.flatten(0, 1), other_a).unflatten(0, (-1, c)),
            _multiply_rows(a, other_g.flatten(0, 1)).unflatten(1, (-1, d)),
        )
    if left_positions == right_positions == 1:
        return products
    return products.unflatten(0, (n, -1)).sum(1).unflatten(1, (k, -1)).sum(2)


def _sum_over_windows(pixel_products: Tensor, left: Factors, right: Factors) -> Tensor:
    """Return the inner products of all patches, each of which is a sum of `pixel_products` over a window."""

    def get_pixel_indices(factors: Factors) -> Tensor:
        assert factors.windows is not None
        offsets = factors.a.shape[1] * torch.arange(len(factors.a), device=factors.a.device)
        return (factors.windows + offsets[:, None, None]).flatten(0, 1).T.contiguous()

    terms = (
        pixel_products.index_select(0, rows).gather(1, columns.expand(len(rows), -1))
        for rows, columns in zip(get_pixel_indices(left), get_pixel_indices(right), strict=True)
    )
    return reduce(Tensor.add_, terms)


def _multiply_rows(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`, where a vector of indices stands for a matrix of one-hot rows."""
    if left.ndim == 1:
        return left[:, None] == right if right.ndim == 1 else right[:, left].T
    return left[:, right] if right.ndim == 1 else matmul(left, right.T)


def concatenate_gradients(batches: Iterable[Gradients], example_count: int) -> Gradients:
    """Concatenate `batches`, which hold `example_count` examples in total. A single batch is not copied.

    The dense gradients of a batch are copied at once, so that the next batch can reuse their memory.
    """
    dense: list[Tensor] = []
    factored, start = [], 0
    for batch in batches:
        stop = start + len(batch.dense[0] if batch.dense else batch.factored[0][0].g)
        if stop - start == example_count:
            return batch
        dense = dense or [
            allocate_tensor((example_count, *p.shape[1:]), p.dtype, p.device) for p in batch.dense
        ]
        for out, part in zip(dense, batch.dense, strict=True):
            out[start:stop] = part
        factored.append(batch.factored)
        start = stop
    return Gradients(
        dense,
        [
            [_concatenate_factors(parts) for parts in zip(*terms, strict=True)]
            for terms in zip(*factored, strict=True)
        ],
    )


def _concatenate_factors(batches: Sequence[Factors]) -> Factors:
    """Concatenate `batches` along the example axis, padding their positions with zeros."""

    def concatenate_padded(parts: list[Tensor]) -> Tensor:
        length = max(part.shape[1] for part in parts)
        pad_widths = [(0, 0) * (part.ndim - 2) + (0, length - part.shape[1]) for part in parts]
        return torch.cat([F.pad(p, w) if w[-1] else p for p, w in zip(parts, pad_widths, strict=True)])

    a, g = (
        concatenate_padded([batch.a for batch in batches]),
        concatenate_padded([batch.g for batch in batches]),
    )
    windows = [batch.windows for batch in batches if batch.windows is not None]
    return Factors(a, g, batches[0].is_transposed, concatenate_padded(windows) if windows else None)
