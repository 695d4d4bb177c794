"""The torch models whose tangent kernels are timed. Each takes flattened 28 × 28 images."""

import torch
from torch import nn


def make_mlp(output_count):
    return [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, output_count)]


def make_convolutions():
    """Return layers that map an image to 32 channels of 5 × 5 pixels."""
    layers = [nn.Unflatten(1, (1, 28, 28))]
    for in_channels, out_channels in [(1, 16), (16, 32)]:
        layers += [nn.Conv2d(in_channels, out_channels, 3), nn.ReLU(), nn.AvgPool2d(2)]
    return layers


def make_cnn(output_count):
    return [*make_convolutions(), nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, output_count)]


def make_convolutional(output_count):
    head = [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, output_count, 3), nn.Flatten()]
    return [*make_convolutions(), *head]


def make_transformer(output_count):
    """Return an encoder of two layers, whose 16 tokens are runs of 49 pixels."""
    encoder = [nn.TransformerEncoderLayer(64, 4, 256, dropout=0, batch_first=True) for _ in range(2)]
    return [
        nn.Unflatten(1, (16, 49)),
        nn.Linear(49, 64),
        *encoder,
        nn.Flatten(),
        nn.Linear(1024, output_count),
    ]


ARCHITECTURES = {
    "mlp": make_mlp,
    "cnn": make_cnn,
    "convolutional": make_convolutional,
    "transformer": make_transformer,
}


def make_model(device, architecture, output_count):
    """Return the model in float64, with the same weights in every process."""
    torch.manual_seed(0)
    model = nn.Sequential(*ARCHITECTURES[architecture](output_count))
    return model.to(device, torch.float64)
