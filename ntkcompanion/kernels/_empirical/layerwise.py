"""Per-example gradients from the inputs and output gradients of layers, factored where that is cheaper."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..._utils.linalg import matmul
from .function import ModelFunction
from .gradients import Factors, Gradients, concatenate_gradients
from .inputs import Batch, get_batch_size, select_rows
from .layers import (
    LayerCall,
    LayerCallRecorder,
    LayerKind,
    index_pixels,
    unfold_inputs,
    unfold_output_gradients,
)
from .model import get_trainable_parameters, iter_graph_nodes

# Costs in multiplications of a matrix product.
_PAIR_OVERHEAD = 64  # of multiplying two Gram matrices elementwise, per element
_GATHER_OVERHEAD = 48  # of reading one element of a matrix by its indices
_MEMORY_OVERHEAD = 32  # of reading or writing one element of a tensor that exceeds the cache
_TYPICAL_BLOCK_SIZE = 2e8  # the number of gradient elements that the default `memory` holds


class Derivatives(NamedTuple):
    """The tensors from which gradients of c outputs are assembled. Their first axis runs over examples."""

    inputs: list[Tensor]  # one per layer call
    output_gradients: list[Tensor]  # one per layer call, (n, c, *output_shape)
    parameter_gradients: list[Tensor]  # one per parameter without a closed form, (n, c, *shape)


class LayerwiseGradients:
    """A gradient method that runs one example at a time, for models whose layer calls are the same for all.

    The number of positions in a call may vary between examples.
    """

    def __init__(
        self, function: ModelFunction, dtype: torch.dtype, example: Batch, pair_count: float
    ) -> None:
        """Run `function` on `example`, the largest one, to record its layer calls and count activations.

        `pair_count`, the number of inner products per example, determines what is factored.
        """
        self._function, self._dtype, self._pair_count = function, dtype, pair_count
        self._parameters = get_trainable_parameters(function)
        if any(parameter.is_complex() for parameter in self._parameters.values()):
            raise NotImplementedError("model has complex parameters")
        counter = _SavedTensorCounter(function)
        with counter, LayerCallRecorder(self._parameters) as recorder:
            outputs = function(example)
        self._activation_count = counter.element_count + recorder.element_count

        # Recorded calls detach their weights, so a parameter that is still in the graph is used elsewhere.
        used_names = find_used_parameters(outputs, self._parameters)
        bias_names = _select_absorbed_biases(recorder.calls, used_names)
        dense_names = {*used_names, *(call.bias_name for call in recorder.calls)} - bias_names
        self._dense_names = [name for name in self._parameters if name in dense_names]
        self._calls = [
            call if call.bias_name in bias_names else call._replace(bias_name=None)
            for call in recorder.calls
            if call.weight_name not in dense_names
        ]
        self._closed_form_names = {call.weight_name for call in self._calls} | bias_names
        self._call_indices: dict[str, dict[LayerKind, list[int]]] = {}
        for index, call in enumerate(self._calls):
            self._call_indices.setdefault(call.weight_name, {}).setdefault(call.kind, []).append(index)

        # Each stored element reduces the block size, so that more gradients are recomputed per inner product.
        pass_cost = sum((call.position_count + 8) * call.weight_shape.numel() for call in self._calls)
        self._storage_cost = 3 * pass_cost / _TYPICAL_BLOCK_SIZE

    def compute_gradients(self, batch: Batch, cotangents: Tensor) -> Gradients:
        """Return the gradients of `cotangents @ outputs`, running each example as a batch of size 1."""
        gradients = []
        for index in range(get_batch_size(batch)):
            outputs, recorder = self._record_calls(select_rows(batch, slice(index, index + 1)))
            sources = recorder.perturbations + [self._parameters[name] for name in self._dense_names]
            by_output = [
                torch.autograd.grad(outputs[0], sources, cotangent, retain_graph=True, materialize_grads=True)
                for cotangent in cotangents.to(outputs.dtype)
            ]
            stacked = [
                torch.stack([g.to_dense() for g in parts])[None] for parts in zip(*by_output, strict=True)
            ]
            inputs = [tensor.detach()[None] for tensor in recorder.inputs]
            derivatives = Derivatives(inputs, stacked[: len(inputs)], stacked[len(inputs) :])
            gradients.append(self._assemble_gradients(recorder.calls, derivatives, len(cotangents)))
        return concatenate_gradients(gradients, len(gradients))

    def _record_calls(self, example: Batch) -> tuple[Tensor, LayerCallRecorder]:
        """Run the model on `example`, and check that it uses its parameters as on the first example."""
        weights = {name: self._parameters[name] for name in self._closed_form_names}
        with LayerCallRecorder(weights) as recorder:
            outputs = self._function(example)
        expected, actual = ([call[:3] for call in calls] for calls in (self._calls, recorder.calls))
        if actual != expected or find_used_parameters(outputs, self._parameters) != self._dense_names:
            raise NotImplementedError("model uses different layers for different examples")
        return outputs, recorder

    def _assemble_gradients(
        self, calls: Sequence[LayerCall], derivatives: Derivatives, output_count: int
    ) -> Gradients:
        """Return the gradients of `output_count` outputs, from the `derivatives` of the layer `calls`."""
        inputs, output_gradients, parameter_gradients = derivatives
        dense = [part.reshape(len(part), output_count, -1).to(self._dtype) for part in parameter_gradients]
        result = Gradients(dense, factored=[])
        for name, indices_by_kind in self._call_indices.items():
            is_factored, terms = self._is_factored_form_cheaper(name, output_count), []
            if is_factored and self._is_pixel_form_cheaper(name):
                (i,) = indices_by_kind["linear"]
                pixels, windows = index_pixels(calls[i], inputs[i].to(self._dtype))
                g = unfold_output_gradients(calls[i], output_gradients[i], inputs[i]).to(self._dtype)
                result.factored.append([Factors(pixels, _order_by_position(g, output_count), False, windows)])
                continue
            for kind, indices in indices_by_kind.items():
                a = _concatenate_positions([unfold_inputs(calls[i], inputs[i]) for i in indices])
                g = _concatenate_positions(
                    [unfold_output_gradients(calls[i], output_gradients[i], inputs[i]) for i in indices]
                )
                terms.append((kind, a if kind == "embedding" else a.to(self._dtype), g.to(self._dtype)))
            if is_factored:
                result.factored.append([_make_factors(*term, output_count) for term in terms])
            else:
                first, *others = (self._multiply_out(name, *term, output_count) for term in terms)
                result.dense.append(sum(others, first).flatten(2))
        return result

    def _multiply_out(self, name: str, kind: LayerKind, a: Tensor, g: Tensor, output_count: int) -> Tensor:
        """Return Σₜ gₜ aₜᵀ for the weight `name`, of shape (n, outputs, groups, rows, columns)."""
        if kind == "embedding":
            product = g.new_zeros(*g.shape[:3], len(self._parameters[name])).scatter_add(3, a.expand_as(g), g)
        else:  # `matmul` is faster on a single pair of matrices
            product = matmul(g[0, 0], a[0, 0].T)[None, None] if g.shape[:2] == (1, 1) else g @ a.mT
        product = product.unflatten(2, (output_count, -1)).transpose(1, 2)
        # A weight without a "linear" call can remain transposed, since only inner products are needed.
        return product.mT if kind != "linear" and "linear" in self._call_indices[name] else product

    def _get_calls(self, name: str) -> list[LayerCall]:
        return [self._calls[index] for indices in self._call_indices[name].values() for index in indices]

    def _count_factored_elements(self, name: str, output_count: int) -> int:
        calls = self._get_calls(name)
        patch_count = sum(call.input_size for call in calls)
        if self._is_pixel_form_cheaper(name):  # each pixel once, and int64 indices
            patch_count = calls[0].position_count * (calls[0].weight_shape[1] + 2 * calls[0].window_size)
        return patch_count + output_count * sum(call.output_shape.numel() for call in calls)

    def _is_pixel_form_cheaper(self, name: str) -> bool:
        """Return whether the patches of the weight `name` overlap, and are better multiplied by pixel."""
        call, *other_calls = self._get_calls(name)
        channel_count = call.weight_shape[1]
        has_pixel_per_position = call.input_shape.numel() == call.position_count * channel_count
        pixel_cost = channel_count + call.window_size * _GATHER_OVERHEAD
        return not other_calls and has_pixel_per_position and pixel_cost < call.fan_in

    def _is_factored_form_cheaper(self, name: str, output_count: int) -> bool:
        """Return whether the inner products of the weight `name` cost less factored than dense."""
        calls = self._get_calls(name)
        positions = sum(call.position_count for call in calls)
        factored_size = self._count_factored_elements(name, output_count)
        gather_count = calls[0].window_size if self._is_pixel_form_cheaper(name) else 0
        pair_overhead = _PAIR_OVERHEAD + gather_count * _GATHER_OVERHEAD
        factored_cost = factored_size * (positions + self._storage_cost) + positions**2 * pair_overhead
        dense_cost = output_count * self._parameters[name].numel()
        dense_cost_factor = 1 + self._storage_cost + (positions + _MEMORY_OVERHEAD) / self._pair_count
        return all(call.groups == 1 for call in calls) and factored_cost < dense_cost * dense_cost_factor

    def count_stored_elements(self, output_count: int) -> int:
        """Return the number of elements in one example's gradients of `output_count` outputs."""
        factored_names = {
            name for name in self._call_indices if self._is_factored_form_cheaper(name, output_count)
        }
        factored_biases = {call.bias_name for call in self._calls if call.weight_name in factored_names}
        dense_names = {*self._dense_names, *self._closed_form_names} - factored_names - factored_biases
        factored_count = sum(self._count_factored_elements(name, output_count) for name in factored_names)
        return factored_count + output_count * sum(self._parameters[name].numel() for name in dense_names)

    def count_peak_elements(self, output_count: int) -> int:
        """Return the peak number of elements per example while differentiating `output_count` outputs."""
        output_gradient_count = output_count * sum(call.output_shape.numel() for call in self._calls)
        patch_count = max((call.input_size for call in self._calls), default=0)
        stored_count = self.count_stored_elements(output_count)
        return self._activation_count + 2 * (output_gradient_count + patch_count + stored_count)


def _select_absorbed_biases(calls: Sequence[LayerCall], used_names: Sequence[str]) -> set[str]:
    """Return the biases in `calls` to absorb into their weights. `used_names` are also used outside `calls`.

    With one position, a bias's gradient is g, whose inner products the factored weight computes anyway.
    """
    use_counts = Counter(
        [*used_names, *(name for call in calls for name in (call.weight_name, call.bias_name))]
    )
    return {
        call.bias_name
        for call in calls
        if call.bias_name is not None
        and call.position_count == use_counts[call.weight_name] == use_counts[call.bias_name] == 1
    }


def _make_factors(kind: LayerKind, a: Tensor, g: Tensor, output_count: int) -> Factors:
    """Return the unfolded `a` and `g` of calls of one `kind`, without groups, in the layout of `Factors`."""
    a = a[:, 0, 0] if kind == "embedding" else a[:, 0].mT.contiguous()
    return Factors(a, _order_by_position(g, output_count), kind != "linear")


def _order_by_position(g: Tensor, output_count: int) -> Tensor:
    """Return the unfolded `g` of calls without groups, with the shape (n, positions, outputs, fan_out)."""
    return g[:, 0].mT.contiguous().unflatten(2, (output_count, -1))


def _concatenate_positions(parts: list[Tensor]) -> Tensor:
    """Concatenate `parts` along the position axis. A single part is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def find_used_parameters(value: Tensor, parameters: dict[str, Tensor]) -> list[str]:
    """Return the names of the `parameters` that are in the autograd graph of `value`."""
    leaf_ids = {id(node.variable) for node in iter_graph_nodes(value) if hasattr(node, "variable")}
    return [name for name, parameter in parameters.items() if id(parameter) in leaf_ids]


class _SavedTensorCounter(torch.autograd.graph.saved_tensors_hooks):
    """Hooks that count the elements saved for the backward pass, excluding the parameters of `model`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(self._count_elements, lambda saved: saved)
        self._parameter_addresses = {parameter.data_ptr() for parameter in model.parameters()}
        self.element_count = 0

    def _count_elements(self, saved: Tensor) -> Tensor:
        if saved.data_ptr() not in self._parameter_addresses:
            self.element_count += saved.numel()
        return saved.detach()
