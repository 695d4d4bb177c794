"""himalaya's eigenvalue solver on its NumPy backend, with the validation set as the only fold."""

import warnings

import numpy as np
from himalaya.kernel_ridge import solve_multiple_kernel_ridge_random_search
from sklearn.model_selection import PredefinedSplit

warnings.simplefilter("ignore")


def prepare_validated_ridge(device, K, Y, n, mus):
    def run_workload(is_warmup):
        rows = slice(n - 100, None) if is_warmup else slice(None)
        split = PredefinedSplit(np.where(np.arange(len(K)) < n, -1, 0)[rows])
        options = {"n_iter": np.ones((1, 1)), "cv": split, "n_alphas_batch": 10, "progress_bar": False}
        *_, scores = solve_multiple_kernel_ridge_random_search(
            K[None, rows, rows], Y[rows], alphas=mus, **options
        )
        return -scores[0]

    return run_workload
