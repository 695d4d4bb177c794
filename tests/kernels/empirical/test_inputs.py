"""Tests of `empirical_ntk` on mappings, tuples and data loaders, against an explicit Jacobian."""

from collections import UserDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, TensorDataset

from ntkcompanion import InputError, empirical_ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.seeding import generator

SEQUENCES = [
    torch.tensor(tokens) for tokens in ([1, 2], [3, 3, 4, 1], [5], [2, 4, 1], [4, 4], [1, 2, 3, 4, 5])
]
X, LABELS = gaussian(generator(0, "inputs"), 6, 3), torch.arange(6)
DATASET = TensorDataset(X, LABELS)


class Encoder(nn.Module):
    """A text model with a Hugging Face signature and output, in which the padding token has a gradient."""

    def __init__(self):
        super().__init__()
        self.embedding, self.layer = nn.Embedding(6, 40), nn.Linear(40, 40)

    def forward(self, input_ids, attention_mask=None, scale=1.0):
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        hidden = scale * self.layer(self.embedding(input_ids)).tanh()[..., :2]
        pooled = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return {"pooled": pooled, "hidden": hidden, "attentions": None}


def get_pooled(output):
    return output["pooled"]


def tokenize(sequences):
    input_ids = pad_sequence(sequences, batch_first=True)
    return UserDict(input_ids=input_ids, attention_mask=(input_ids > 0).long())


def compute_reference_kernel(model, outputs):
    parameters = list(model.parameters())
    gradients = [torch.autograd.grad(value, parameters, retain_graph=True) for value in outputs.flatten()]
    J = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in gradients])
    return torch.einsum("icp,jdp->ijcd", *[J.unflatten(0, outputs.shape)] * 2)


with torch.random.fork_rng([]):
    torch.manual_seed(0)
    ENCODER, MLP = Encoder().double(), nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).double()
EXPECTED = compute_reference_kernel(ENCODER, torch.cat([ENCODER(ids[None])["pooled"] for ids in SEQUENCES]))
TOKENS = tokenize(SEQUENCES)
IDS, MASK = TOKENS.values()


def assert_encoder_kernel(X, Z=None, expected=EXPECTED, **options):
    K = empirical_ntk(ENCODER, X, Z, outputs="full", output_fn=get_pooled, **options)
    torch.testing.assert_close(K, expected, rtol=0, atol=1e-10 * EXPECTED.max().item())


@pytest.mark.parametrize(
    "inputs",
    [
        TOKENS,
        (IDS, MASK),
        DataLoader([((ids, mask), 0) for ids, mask in zip(IDS, MASK, strict=True)], batch_size=4),
        DataLoader(SEQUENCES, batch_size=4, collate_fn=lambda sequences: (tokenize(sequences), "label")),
        DataLoader([tokenize(SEQUENCES[:3]), tokenize(SEQUENCES[3:])], batch_size=None),
        DataLoader(SEQUENCES),
    ],
    ids=["mapping", "tuple", "nested tuple", "mapping and label", "prebatched", "unpadded"],
)
def test_padded_inputs_match_unpadded_jacobian(inputs):
    assert_encoder_kernel(inputs)


@given(
    batch_sizes=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    method=st.sampled_from(["vectorized", "layerwise", "jacobian"]),
    memory=st.sampled_from([2e5, 2e9]),
)
def test_kernel_is_independent_of_loader_batch_size(batch_sizes, method, memory):
    X = DataLoader(SEQUENCES, batch_sizes[0], collate_fn=tokenize)
    Z = DataLoader(SEQUENCES, batch_sizes[1], sampler=[4, 0, 1], collate_fn=tokenize)
    assert_encoder_kernel(X, Z, EXPECTED[:, [4, 0, 1]], method=method, memory=memory)


def test_mapping_passes_options_and_ignores_key_order():
    Z = {"scale": 2.0, "attention_mask": MASK[:2, :4], "input_ids": IDS[:2, :4]}
    assert_encoder_kernel({**TOKENS, "scale": 2.0}, Z, 4 * EXPECTED[:, :2])


def test_mapping_of_arrays_returns_array():
    K = empirical_ntk(
        ENCODER, {"input_ids": IDS.tolist(), "attention_mask": MASK.numpy()}, output_fn=get_pooled
    )
    assert isinstance(K, np.ndarray)
    np.testing.assert_allclose(K, torch.einsum("ijcc->ij", EXPECTED))


def test_tuple_of_numbers_is_one_array():
    np.testing.assert_array_equal(empirical_ntk(MLP, tuple(map(tuple, X.tolist()))), empirical_ntk(MLP, X))


def test_default_outputs_omit_none():
    assert empirical_ntk(ENCODER, TOKENS, outputs="diagonal").shape == (6, 6, 2 + 5 * 2)


@pytest.mark.parametrize("model", [MLP, nn.DataParallel(MLP)], ids=["plain", "wrapped"])
def test_loader_drops_labels_and_preserves_rng_state(model):
    rng_state = torch.get_rng_state()
    K = empirical_ntk(model, DataLoader(TensorDataset(X, LABELS, LABELS), batch_size=4), outputs="full")
    torch.testing.assert_close(K, compute_reference_kernel(MLP, MLP(X)))
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_loader_passes_all_required_arguments():
    model = nn.Bilinear(3, 3, 1).double()
    K = empirical_ntk(model, DataLoader(TensorDataset(X, X.flip(0), LABELS), batch_size=4), outputs="full")
    torch.testing.assert_close(K, compute_reference_kernel(model, model(X, X.flip(0))))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(X)


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (DataLoader(DATASET, shuffle=True), "RandomSampler, which may permute.*shuffle=False"),
        (DataLoader(DATASET, batch_sampler=BatchSampler(RandomSampler(DATASET), 2, False)), "RandomSampler"),
        (DataLoader(DATASET, batch_size=4, drop_last=True), "drop_last=True"),
        (DataLoader(DATASET, in_order=False), "in_order=False"),
        (DataLoader(Stream()), "IterableDataset"),
        (
            DataLoader(X, 2, collate_fn=lambda rows: torch.stack(rows).T),
            "6 examples, but its batches have 9 rows",
        ),
        (DataLoader([{"input": row} for row in X.tolist()], 3), r"X\['input'\] is a list of tensors"),
        (DataLoader([]), "at least one example"),
    ],
)
def test_loader_that_may_permute_or_omit_examples_is_rejected(loader, message):
    with pytest.raises(InputError, match=message):
        empirical_ntk(MLP, loader)


@pytest.mark.parametrize(
    ("X", "Z", "output_fn", "message"),
    [
        (DataLoader(TensorDataset(IDS, MASK)), None, get_pooled, "which are inputs and which are labels"),
        (TOKENS, {"input_ids": IDS}, get_pooled, "Z must have the structure of X"),
        ((IDS, MASK[:2]), None, get_pooled, r"row counts \{'X\[0\]': 6, 'X\[1\]': 2\}"),
        ({**TOKENS, "label": LABELS}, None, get_pooled, "unexpected keyword argument 'label'"),
        ({**TOKENS, "text": ["a"] * 6}, None, get_pooled, r"X\['text'\] must be an array of real numbers"),
        (DataLoader(SEQUENCES), None, None, "outputs for some examples and .* for others"),
        (
            TOKENS,
            tokenize(SEQUENCES[:2]),
            lambda output: output["hidden"].mean(1),
            "changes with its padding",
        ),
    ],
)
def test_ambiguous_or_inconsistent_inputs_are_rejected(X, Z, output_fn, message):
    with pytest.raises(InputError, match=message):
        empirical_ntk(ENCODER, X, Z, output_fn=output_fn)
