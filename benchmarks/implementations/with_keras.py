"""Keras 3 on JAX, compiled by XLA, through `fit`."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np


def prepare_rmsprop(device, X, y, mus, copies, steps, rows, **layers):
    order = rows if rows.size else np.tile(np.arange(len(X)), (steps, 1))
    inputs, targets, batch = X[order.ravel()], y[order.ravel()], order.shape[1]
    initial_weights = [part for W in layers.values() for part in (W, np.zeros(W.shape[1], "f4"))]

    def compile_model(mu):
        penalty = keras.regularizers.L2(mu / len(X)) if mu else None
        shapes = [(500, "relu"), (500, "relu"), (1, None)]
        dense = [keras.layers.Dense(*shape, kernel_regularizer=penalty) for shape in shapes]
        model = keras.Sequential([keras.Input(X.shape[1:]), *dense])
        # Keras 3 puts ε under the square root.
        model.compile(
            keras.optimizers.RMSprop(epsilon=1e-14), "mse", jit_compile=True, steps_per_execution=100
        )
        return model

    def train_model(model, steps):
        model.set_weights(initial_weights)
        for variable in model.optimizer.variables[2:]:
            variable.assign(np.zeros(variable.shape, "f4"))
        model.fit(inputs[: steps * batch], targets[: steps * batch], batch, shuffle=False, verbose=0)
        return np.ravel(model(X[:20]))

    models = [compile_model(mu) for mu in mus.tolist()]
    for model in models:
        train_model(model, 100)  # also compiles the 100-step execution
    return lambda is_warmup: [train_model(model, 3 if is_warmup else steps) for model in models]
