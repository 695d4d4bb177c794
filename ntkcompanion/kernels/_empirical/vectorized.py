"""Layerwise gradients of a whole batch at once, by `torch.vmap`."""

import warnings
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from ..._utils.linalg import is_tracked_by_autograd
from .function import ModelFunction
from .gradients import Gradients
from .inputs import Batch, get_example_shapes, select_rows
from .layers import LayerCall, LayerCallRecorder
from .layerwise import Derivatives, LayerwiseGradients, find_used_parameters
from .model import GLOBAL_STATE_LOCK


class VectorizedGradients(LayerwiseGradients):
    """A gradient method for models that `vmap` supports, which excludes data-dependent control flow."""

    def __init__(
        self, function: ModelFunction, dtype: torch.dtype, example: Batch, pair_count: float
    ) -> None:
        super().__init__(function, dtype, example, pair_count)
        self._calls_by_shape = {get_example_shapes(example): self._calls}
        self._tensor_names = map_attributes_to_names(function)
        self._tensors = {
            name: tensor.detach()
            for name, tensor in (*function.named_parameters(), *function.named_buffers())
        }

    def compute_gradients(self, batch: Batch, cotangents: Tensor) -> Gradients:
        """Return the gradients of `cotangents @ outputs`, running each example as a batch of size 1."""
        if (shapes := get_example_shapes(batch)) not in self._calls_by_shape:
            self._calls_by_shape[shapes] = self._record_calls(select_rows(batch, slice(1)))[1].calls
        calls = self._calls_by_shape[shapes]
        keep_graph = any(map(is_tracked_by_autograd, batch.values()))
        with GLOBAL_STATE_LOCK, warnings.catch_warnings():
            # vmap warns when it falls back to a loop for an operator without a batching rule.
            warnings.filterwarnings("ignore", "There is a performance drop")
            outputs, derivatives = vmap(partial(self._differentiate_example, calls, cotangents, keep_graph))(
                batch
            )
        if find_used_parameters(outputs, self._parameters):
            raise NotImplementedError("model uses a parameter that functional_call cannot replace")
        if not keep_graph:  # `output_fn` may have its own parameters
            derivatives = Derivatives(*([tensor.detach() for tensor in field] for field in derivatives))
        return self._assemble_gradients(calls, derivatives, len(cotangents))

    def _differentiate_example(
        self, calls: list[LayerCall], cotangents: Tensor, keep_graph: bool, example: Batch
    ) -> tuple[Tensor, Derivatives]:
        """Return the outputs of `example`, and its derivatives without the example axis."""

        def run_forward(sources: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            tensors = self._tensors | dict(zip(self._dense_names, sources[len(calls) :], strict=True))
            state = {attribute: tensors[name] for attribute, name in self._tensor_names.items()}
            weights = {name: tensors[name] for name in self._closed_form_names}
            batch = select_rows(example, None)
            with LayerCallRecorder(weights, sources[: len(calls)]) as recorder:
                outputs = functional_call(self._function, state, (batch,), tie_weights=False)
            return outputs[0], recorder.inputs

        sources = [self._tensors[call.weight_name].new_zeros(()).expand(call.output_shape) for call in calls]
        sources += [self._tensors[name] for name in self._dense_names]
        outputs, backward, inputs = vjp(run_forward, sources, has_aux=True)  # type: ignore[misc]
        # A loop, because `jacrev` would nest vmap calls, which gives incorrect PReLU gradients.
        by_output = [
            backward(cotangent, create_graph=keep_graph)[0] for cotangent in cotangents.to(outputs.dtype)
        ]
        stacked = [
            torch.stack(parts) if len(parts) > 1 else parts[0][None] for parts in zip(*by_output, strict=True)
        ]
        return outputs, Derivatives(inputs, stacked[: len(calls)], stacked[len(calls) :])


def map_attributes_to_names(model: nn.Module) -> dict[str, str]:
    """Map each attribute path in `model` that holds a parameter or buffer to that tensor's canonical name.

    `functional_call(tie_weights=True)` also finds shared tensors, but fails to restore a shared module.
    """
    names = {id(tensor): name for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    attributes = {}
    for path, module in model.named_modules():
        for members in (module.named_parameters, module.named_buffers):
            for attribute, tensor in members(path, recurse=False, remove_duplicate=False):
                attributes[attribute] = names[id(tensor)]
    return attributes
