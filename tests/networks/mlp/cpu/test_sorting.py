import numpy as np
import torch

from ntkcompanion.networks import Ensemble
from ntkcompanion.networks.mlp._cpu.sorting import UnitSorter
from ntkcompanion.networks.mlp._cpu.trainer import CpuTrainer


def test_sort_units_moves_inactive_units_last_and_preserves_outputs():
    rng = np.random.default_rng(0)
    weights = [torch.tensor(rng.uniform(size=shape)) for shape in [(2, 3, 100), (2, 100, 1)]]
    bias = torch.zeros(2, 1, 100, dtype=torch.float64)
    bias[0, 0, torch.arange(100) % 5 != 4] = -10  # these units are inactive on the unit cube
    bias[1, 0, :30] = -10
    X = torch.tensor(rng.uniform(size=(9, 3)))
    trainer = CpuTrainer(weights, [bias, bias[..., -1:]], X, torch.zeros(2, 9), (1e-3, 0.9, 1e-7, 0.1))
    layers, sorter = trainer.layers, UnitSorter(trainer.layers)
    trainer.run_steps(0, 1, None)

    def predict_outputs():
        networks = Ensemble([torch.tensor(layer.W) for layer in layers], torch.float64)
        networks.biases = [torch.tensor(layer.b) for layer in layers]
        return networks(X)

    expected = predict_outputs()
    sorter.sort_units()
    assert (layers[0].b[0, 0, 20:] == -10).all() and (layers[0].b[1, 0, 70:] == -10).all()
    np.testing.assert_allclose(predict_outputs(), expected, rtol=1e-13)
