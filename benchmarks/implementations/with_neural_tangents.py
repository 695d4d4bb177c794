"""neural-tangents, compiled by XLA, in float64."""

import os

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import jax
import numpy as np
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)


def prepare_gram(device, X):
    # After the ReLU, and before any output layer, the NTK is that of the first layer alone.
    *_, kernel = stax.serial(stax.Dense(1, W_std=X.shape[1] ** 0.5), stax.Relu())
    compiled = jax.jit(lambda X: kernel(X, None, "ntk"))
    return lambda is_warmup: np.asarray(compiled(X))[::97, ::89].copy()
