"""Baselines in plain torch: autograd, `torch.optim`, `torch.func` and torchdeq."""

import torch

from .models import make_model
from .tensors import to_tensors


def prepare_rmsprop(device, X, y, mus, copies, steps, rows, **layers):
    """Train one network for each of `mus`. The loop is sequential, so its time is multiplied by `copies`."""
    X, y, rows, *initial_weights = to_tensors(device, X, y, rows, *layers.values())

    def train_network(mu, steps):
        weights = [W.clone().requires_grad_() for W in initial_weights]
        biases = [W.new_zeros(W.shape[1], requires_grad=True) for W in initial_weights]
        groups = [{"params": weights, "weight_decay": 2 * mu / len(X)}, {"params": biases}]
        optimizer = torch.optim.RMSprop(groups, lr=1e-3, alpha=0.9, eps=1e-7)

        def run_forward_pass(h):
            for W, b in zip(weights[:-1], biases[:-1], strict=True):
                h = torch.addmm(b, h, W).relu_()
            return torch.addmm(biases[-1], h, weights[-1])[:, 0]

        for batch in rows[:steps]:
            inputs, targets = (X[batch], y[batch]) if len(batch) else (X, y)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(run_forward_pass(inputs), targets).backward()
            optimizer.step()
        return run_forward_pass(X[:20]).tolist()

    def run_workload(is_warmup):
        return [train_network(mu, 3 if is_warmup else steps) for mu in mus.tolist()]

    run_workload.work_fraction = 1 / copies
    return run_workload


prepare_rmsprop_threaded = prepare_rmsprop  # `select_cores` gives "*_threaded" all cores


def prepare_rmsprop_flush_denormal(device, **inputs):
    torch.set_flush_denormal(True)
    return prepare_rmsprop(device, **inputs)


def prepare_shallow_descent(device, X, y, W, a, eta, mu, steps):
    X, y, initial_weights, a = to_tensors(device, X, y, W, a / len(a) ** 0.5)

    def run_workload(is_warmup):
        W = initial_weights.clone().requires_grad_()
        optimizer = torch.optim.SGD([W], lr=eta, weight_decay=mu)
        for _ in range(1 if is_warmup else steps):
            optimizer.zero_grad()
            (((X @ W).relu_() @ a - y).square().sum() / 2).backward()
            optimizer.step()
        return ((X @ W).relu() @ a).tolist()

    return run_workload


def prepare_implicit_descent(device, X, y, W, A, u, v, gamma, alpha, steps):
    """Train for `steps` steps with torchdeq's solver, warm-started from the previous equilibrium."""
    from torchdeq import get_deq

    X, y, *initial_weights = to_tensors(device, X, y, W, A, u, v)
    tolerances = {"f_tol": 1e-8, "b_tol": 1e-8, "f_stop_mode": "rel", "b_stop_mode": "rel"}
    solver, sqrt_width = get_deq(ift=True, f_max_iter=100, b_max_iter=100, **tolerances), len(A) ** 0.5

    def run_workload(is_warmup):
        W, A, u, v = weights = [weight.clone().requires_grad_() for weight in initial_weights]
        optimizer, Z, losses = torch.optim.SGD(weights, lr=alpha), X.new_zeros(len(X), len(A)), []
        for _ in range(2 if is_warmup else steps + 1):
            Phi = (X @ W.T).relu() / sqrt_width
            Z = solver(
                lambda Z, Phi=Phi: torch.addmm(Phi, Z, A.T, alpha=gamma / sqrt_width).relu(), Z.detach()
            )[0][-1]
            loss = (Z @ u + Phi @ v - y).square().sum() / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return run_workload


def prepare_implicit_gram(device, X, y, W, A, u, v, gamma):
    """Compute JJᵀ from per-example gradients of 7 unrolled iterations, the fewest accurate to 1e-8."""
    (X, *weights), sqrt_width = to_tensors(device, X, W, A, u, v), len(A) ** 0.5

    def predict_example(weights, x):
        W, A, u, v = weights
        z = phi = (W @ x).relu() / sqrt_width
        for _ in range(7):
            z = (gamma / sqrt_width * (A @ z) + phi).relu()
        return u @ z + v @ phi

    def run_workload(is_warmup):
        jacobians = torch.func.vmap(torch.func.grad(predict_example), (None, 0))(weights, X)
        return sum(J.flatten(1) @ J.flatten(1).T for J in jacobians).cpu()

    return run_workload


def prepare_empirical_ntk(device, X, form, **model_arguments):
    """Compute the kernel on `X` by Jacobian contraction, as torch's tutorial does, with one Jacobian."""
    (X,), model = to_tensors(device, X), make_model(device, **model_arguments)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def compute_output(weights, x):
        return torch.func.functional_call(model, weights, (x[None],))[0]

    def run_workload(is_warmup):
        jacobians = torch.func.vmap(torch.func.jacrev(compute_output), (None, 0))(
            weights, X[:10] if is_warmup else X
        )
        subscripts = "icp,jdp->ijcd" if form == "full" else "icp,jcp->ij"
        K = sum(torch.einsum(subscripts, J.flatten(2), J.flatten(2)) for J in jacobians.values())
        return K[::7, ::7].cpu()

    return run_workload
