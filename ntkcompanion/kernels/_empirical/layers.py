"""Weight gradients of linear, convolutional and embedding layers, from their inputs and output gradients.

A layer that computes h = Wa has ∂f/∂W = g aᵀ, where g = ∂f/∂h. If W is applied at several positions t (the
pixels of an image, the tokens of a sequence, or several calls), then ∂f/∂W = Σₜ gₜ aₜᵀ. For a convolution,
aₜ is a patch of the input. An embedding stores Wᵀ, and its aₜ is the one-hot vector of a token. A
linear layer's bias can be absorbed as one more column of W, whose input is 1.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# "linear" includes convolutions. The other two kinds store the transpose of W.
LayerKind = Literal["linear", "matmul", "embedding"]

_CONVOLUTION_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_EMBEDDING_ARGUMENTS = (
    "input",
    "weight",
    "padding_idx",
    "max_norm",
    "norm_type",
    "scale_grad_by_freq",
    "sparse",
)
# By function: its kind, and the names of its positional arguments.
_LAYER_FUNCTIONS: dict[Callable[..., Any], tuple[LayerKind, tuple[str, ...]]] = {
    **dict.fromkeys((F.linear, F.conv1d, F.conv2d, F.conv3d), ("linear", _CONVOLUTION_ARGUMENTS)),
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), ("matmul", ("input", "weight"))),
    torch.addmm: ("matmul", ("bias", "input", "weight")),
    F.embedding: ("embedding", _EMBEDDING_ARGUMENTS),
}


class LayerCall(NamedTuple):
    """The shapes and options of one call of a layer, on one example."""

    weight_name: str
    kind: LayerKind
    bias_name: str | None  # of a bias that is absorbed into W
    weight_shape: torch.Size  # that of W: (fan_out, fan_in), or (channels out, channels in, *window)
    output_shape: torch.Size
    input_shape: torch.Size
    stride: int | Sequence[int] = 1
    padding: int | Sequence[int] | str = 0
    dilation: int | Sequence[int] = 1
    groups: int = 1
    padding_idx: int | None = None
    scale_grad_by_freq: bool = False

    @property
    def position_count(self) -> int:
        """The number of positions at which the weight is applied."""
        return self.output_shape.numel() // self.weight_shape[0]

    @property
    def fan_in(self) -> int:
        return math.prod(self.weight_shape[1:])

    @property
    def window_size(self) -> int:
        """The number of pixels in a patch of a convolution. It is 1 for any other layer."""
        return math.prod(self.weight_shape[2:])

    @property
    def input_size(self) -> int:
        """The number of elements that represent the aₜ of all positions."""
        size = 1 if self.kind == "embedding" else self.groups * self.fan_in + (self.bias_name is not None)
        return self.position_count * size


class LayerCallRecorder(TorchFunctionMode):
    """A mode that records each call of a layer function that uses one of `weights`, and its input.

    It intercepts torch functions rather than modules, so it handles subclasses, hooks and layers that are
    called twice. A recorded call detaches its weight, and adds a zero perturbation to its output h, so that
    the gradient with respect to that is g = ∂f/∂h. Unless `perturbations` is given, they are created. A
    call of `F.linear` also detaches and absorbs its bias, if that is one of `weights`.
    """

    def __init__(self, weights: Mapping[str, Tensor], perturbations: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self._weight_names = {id(weight): name for name, weight in weights.items() if weight.ndim > 1}
        self._bias_names = {id(bias): name for name, bias in weights.items() if bias.ndim == 1}
        self.perturbations = list(perturbations)
        self.calls: list[LayerCall] = []
        self.inputs: list[Tensor] = []
        self.element_count = 0  # summed over the results of all intercepted functions

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.autograd.grad and self.calls:  # its backward pass would use detached weights
            raise NotImplementedError("model calls torch.autograd.grad in forward()")
        if function in _LAYER_FUNCTIONS:
            result = self._run_layer(function, args, kwargs or {})
        else:
            result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.element_count += result.numel()
        return result

    def _run_layer(self, function: Callable[..., Tensor], args: Sequence[Any], kwargs: Any) -> Tensor:
        kind, names = _LAYER_FUNCTIONS[function]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        weight = arguments.get("weight")
        if id(weight) not in self._weight_names or (kind == "matmul" and (kwargs or weight.ndim > 2)):
            return function(*args, **kwargs)
        self.inputs.append(arguments["input"].clone())  # the model may modify it in place later
        arguments["weight"] = weight.detach()
        bias, bias_name = arguments.get("bias"), None
        if function is F.linear and id(bias) in self._bias_names and len(bias) == len(weight):
            arguments["bias"], bias_name = bias.detach(), self._bias_names[id(bias)]
        output = function(*map(arguments.get, names[: len(args)]), **{key: arguments[key] for key in kwargs})
        options = {name: value for name, value in arguments.items() if name in LayerCall._field_defaults}
        shape = weight.shape if kind == "linear" else weight.shape[::-1]
        name, input_shape = self._weight_names[id(weight)], arguments["input"].shape
        self.calls.append(LayerCall(name, kind, bias_name, shape, output.shape, input_shape, **options))
        if len(self.perturbations) < len(self.calls):
            zero = torch.zeros((), dtype=output.dtype, device=output.device)
            self.perturbations.append(zero.expand(output.shape).requires_grad_())
        return output + self.perturbations[len(self.calls) - 1]


def unfold_inputs(call: LayerCall, inputs: Tensor) -> Tensor:
    """Return the aₜ of `call`, shape (n, groups, fan_in, positions), from the `inputs` of n examples."""
    n, axis_count = len(inputs), len(call.weight_shape) - 2
    if call.kind == "embedding":  # indices, which stand for one-hot vectors
        return inputs.reshape(n, 1, 1, call.position_count).long()
    if axis_count == 0:
        vectors = inputs.reshape(n, 1, call.position_count, call.fan_in)
        return (vectors if call.bias_name is None else F.pad(vectors, (0, 1), value=1)).mT
    images = inputs.reshape(n, -1, call.groups, call.weight_shape[1], *inputs.shape[-axis_count:])
    patches = _extract_patches(call, images)  # (n, images, groups, channels, *positions, *window)
    position_axes, window_axes = range(4, 4 + axis_count), range(4 + axis_count, 4 + 2 * axis_count)
    patches = patches.permute(0, 2, 3, *window_axes, 1, *position_axes)
    return patches.reshape(n, call.groups, call.fan_in, call.position_count)


def index_pixels(call: LayerCall, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixels of the `inputs` of a convolution, and the indices of the pixels in each window.

    The shapes are (n, 1 + pixels, channels) and (n, positions, window size). Pixel 0 is the zero padding.
    """
    n, channel_count, axis_count = len(inputs), call.weight_shape[1], len(call.weight_shape) - 2
    image_shape = inputs.shape[-axis_count:]
    pixels = inputs.reshape(n, -1, channel_count, image_shape.numel()).mT.reshape(n, -1, channel_count)
    indices = torch.arange(1, pixels.shape[1] + 1, device=inputs.device).view(-1, *image_shape)
    windows = _extract_patches(call, indices).reshape(call.position_count, -1)
    return F.pad(pixels, (0, 0, 1, 0)), windows.expand(n, -1, -1)


def unfold_output_gradients(call: LayerCall, gradients: Tensor, inputs: Tensor) -> Tensor:
    """Return the gₜ of `call`, shape (n, groups, c × fan_out, positions), for n examples and c outputs.

    `gradients` has shape (n, c, *output_shape).
    """
    (n, c), axis_count = gradients.shape[:2], len(call.weight_shape) - 2
    fan_out = call.weight_shape[0] // call.groups
    image_shape = call.output_shape[len(call.output_shape) - axis_count :]  # () for a linear layer
    if call.kind == "embedding":
        scales = _compute_token_scales(call, inputs.reshape(n, -1), gradients.dtype)
        gradients = gradients.reshape(n, c, -1, fan_out) * scales[:, None, :, None]
    by_image = gradients.reshape(n, c, -1, call.groups, fan_out, image_shape.numel())
    return by_image.permute(0, 3, 1, 4, 2, 5).reshape(n, call.groups, c * fan_out, call.position_count)


def _compute_token_scales(call: LayerCall, indices: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the factor that the embedding `call` applies to the gradient of each token in `indices`."""
    scales = torch.ones_like(indices, dtype=dtype)
    if call.padding_idx is not None:
        scales[indices == call.padding_idx % call.fan_in] = 0
    if call.scale_grad_by_freq:
        scales /= (indices[:, :, None] == indices[:, None]).sum(2)
    return scales


def _extract_patches(call: LayerCall, images: Tensor) -> Tensor:
    """Return a view of the sliding windows of the convolution `call` over `images`, on trailing axes."""
    kernel_size = call.weight_shape[2:]
    axis_count = len(kernel_size)
    strides = np.broadcast_to(call.stride, axis_count).tolist()
    dilations = np.broadcast_to(call.dilation, axis_count).tolist()
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_size, dilations, strict=True)]
    if call.padding == "same":
        pad_widths = [((span - 1) // 2, span // 2) for span in spans]
    else:
        paddings = np.broadcast_to(0 if call.padding == "valid" else call.padding, axis_count).tolist()
        pad_widths = [(size, size) for size in paddings]
    patches = F.pad(images, [size for pair in reversed(pad_widths) for size in pair])
    for span, stride, dilation in zip(spans, strides, dilations, strict=True):
        patches = patches.unfold(-axis_count, span, stride)[..., ::dilation]
    return patches
