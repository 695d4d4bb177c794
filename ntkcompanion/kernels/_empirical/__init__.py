"""The empirical neural tangent kernel of any torch module, at its current parameters.

- `inputs` turns the caller's examples into batches, and `function` its model into a function of a batch.
- `model_copy` copies the caller's module, `model` reads its outputs, and `checks` validates it.
- `loop`, `layerwise` and `vectorized` compute per-example gradients, the last two using `layers`.
- `kernel` is the public function. `methods` selects the gradient method, and `blocks` assembles the result
  from the inner products that `gradients` defines.
- `operator` multiplies by the kernel without forming it, using `products` and `cached_graph`.
- `linearized` is the linearized model. `comparison` trains it beside the model on `training_data`, and
  `drift` measures the change in the kernel.
"""
