"""JAX: the whole training loop compiled by XLA, and mapped over the copies or the columns of y."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_default_matmul_precision", "highest")  # float32 like the peers, not TF32


def run_forward_pass(parameters, h):
    for W, b in parameters[:-1]:
        h = jax.nn.relu(h @ W + b)
    return (h @ parameters[-1][0] + parameters[-1][1])[:, 0]


def prepare_rmsprop(device, X, y, mus, copies, steps, rows, **layers):
    def train_network(parameters, X, y, rows, mu, steps):
        def compute_loss(parameters, batch):
            inputs, targets = (X[batch], y[batch]) if len(batch) else (X, y)
            penalty = mu / len(X) * sum(jnp.sum(W**2) for W, _ in parameters)
            return jnp.mean((run_forward_pass(parameters, inputs) - targets) ** 2) + penalty

        def apply_step(index, state):
            parameters, mean_squares = state
            gradients = jax.grad(compute_loss)(parameters, rows[index])
            mean_squares = jax.tree.map(lambda v, g: 0.9 * v + 0.1 * g**2, mean_squares, gradients)
            return jax.tree.map(
                lambda p, g, v: p - 1e-3 * g / (jnp.sqrt(v) + 1e-7), parameters, gradients, mean_squares
            ), mean_squares

        trained, _ = jax.lax.fori_loop(
            0, steps, apply_step, (parameters, jax.tree.map(jnp.zeros_like, parameters))
        )
        return run_forward_pass(trained, X[:20])

    initial_weights = [(W, np.zeros(W.shape[1], "f4")) for W in layers.values()]
    data = jax.device_put((X, y, rows))
    if copies > 1:
        initial_weights = jax.tree.map(lambda p: jnp.stack([p] * copies), initial_weights)
        train_network = jax.vmap(train_network, (0, *[None] * 5))
    elif y.ndim == 2:
        train_network = jax.vmap(train_network, (None, None, 1, None, None, None))
    compiled_train = jax.jit(train_network)

    def run_workload(is_warmup):
        outputs = np.array(
            [compiled_train(initial_weights, *data, mu, 3 if is_warmup else steps) for mu in mus.tolist()]
        )
        return outputs[:, 0] if copies > 1 else outputs

    return run_workload
