import pickle

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import array, seeded
from sklearn.metrics.pairwise import cosine_similarity, sigmoid_kernel
from torch.testing import assert_close

import rbf_torch as rbf

WORDS = st.lists(st.text("abé😀 ", max_size=6), min_size=1, max_size=4)


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        above, row = row, [i]
        for j, right in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (left != right)))
    return row[-1]


def mismatches(a, b):
    return sum(left != right for left, right in zip(a, b, strict=False)) + abs(len(a) - len(b))


def dna(n_strings, seed=0):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(list("acgt"), random.integers(3, 9))) for _ in range(n_strings)]


@pytest.mark.parametrize(("name", "oracle"), [("edit", levenshtein), ("hamming", mismatches)])
@given(strings=WORDS, prototypes=WORDS)
def test_string_distances(name, oracle, strings, prototypes):
    expected = [[oracle(string, prototype) for prototype in prototypes] for string in strings]
    assert rbf.SimilarityLayer(prototypes, getattr(rbf.similarity, name))(strings).tolist() == expected
    narrowed = rbf.SimilarityLayer(prototypes, name, gamma=0.5)(strings)
    assert array(narrowed) == pytest.approx(np.exp(-0.5 * np.array(expected)))


def test_cosine_and_the_neuron_match_scikit_learn(device, dtype):
    x, prototypes = (torch.randn(n, 3, dtype=dtype, device=device) for n in (10, 4))
    cosines = rbf.SimilarityLayer(prototypes, rbf.similarity.cosine)(1e25 * x)
    neurons = rbf.SimilarityLayer(prototypes, rbf.similarity.neuron, gamma=0.3)(x)
    assert array(cosines) == pytest.approx(cosine_similarity(array(x), array(prototypes)), abs=1e-6)
    assert array(neurons) == pytest.approx(sigmoid_kernel(array(x), array(prototypes), gamma=0.3, coef0=1), abs=1e-6)


def test_cosine_with_a_zero_vector_is_zero_with_a_finite_gradient(device, dtype):
    x = torch.tensor([[0.0, 0.0], [1.0, 2.0]], dtype=dtype, device=device, requires_grad=True)
    layer = rbf.SimilarityLayer(x, "cosine")
    z = layer(x)
    assert_close(z, z.new_tensor([[0, 0], [0, 1]]))
    assert all(gradient.abs().max() < 2 for gradient in torch.autograd.grad(z.sum(), [x, layer.prototypes]))


def overlap(a, b):
    return len(a & b)


def test_a_function_and_its_matrix_give_the_same_model(device, small_tiles):
    sets, y, chosen = [set(string) for string in dna(100)], torch.randn(100, 1), [0, 3, 4]
    matrix = torch.tensor([[overlap(a, b) for b in sets] for a in sets], dtype=torch.float64)
    beta, bias = oracles.ridge(array(matrix[:, chosen]), array(y), 0.1)
    for prototypes, similarity, items in [
        ([sets[index] for index in chosen], rbf.similarity.pairwise(overlap), sets),
        (chosen, "precomputed", matrix),
        (chosen, matrix, torch.arange(100)),
    ]:
        network = rbf.RBFNetwork(rbf.SimilarityLayer(prototypes, similarity, device=device), 1)
        rbf.fit_ridge(network, items, y, alpha=0.1)
        predictions = pickle.loads(pickle.dumps(network)).predict(items)
        assert array(predictions) == pytest.approx(array(matrix[:, chosen]) @ beta + bias, abs=1e-5)


@pytest.mark.parametrize("name", ["edit", "neuron"])
def test_an_indefinite_matrix_is_solved_under_both_penalties(device, name):
    items = sorted(set(dna(40))) if name == "edit" else torch.randn(40, 3, dtype=torch.float64, device=device)
    layer = rbf.SimilarityLayer(items, name, device=device, dtype=torch.float64)
    network, y, kernel = rbf.RBFNetwork(layer, 1, bias=False), torch.randn(len(items), 1), array(layer(items))
    assert np.linalg.eigvalsh(kernel)[0] < -0.5
    rbf.fit_ridge(network, items, y, alpha=0.1)
    assert array(network.beta) == pytest.approx(oracles.ridge(kernel, array(y), 0.1, bias=False)[0])
    rbf.fit_ridge(network, items, y, alpha=0.1, penalty="kernel")
    assert array(network.beta) == pytest.approx(np.linalg.solve(kernel + 0.1 * np.eye(len(y)), array(y)))


def test_medoids_are_the_middles_of_their_clusters():
    strings = dna(80)
    found = rbf.kmedoids(strings, 5, rbf.similarity.edit, generator=seeded())
    matrix, labels = np.array([[levenshtein(a, b) for b in strings] for a in strings]), found.labels.numpy()
    assert found.prototypes == [strings[index] for index in found.indices]
    assert labels.tolist() == matrix[:, found.indices].argmin(1).tolist()
    assert found.inertia == matrix[:, found.indices].min(1).sum()
    for cluster, medoid in enumerate(found.indices):
        costs = matrix[labels == cluster].sum(0)
        assert costs[medoid] == costs[labels == cluster].min()


def test_medoids_of_more_items_than_the_sample_find_each_group(device):
    groups = torch.arange(3000, device=device) % 6
    x = 20.0 * groups[:, None] + torch.randn(3000, 2, device=device)
    found = rbf.kmedoids(x, 6, torch.cdist, generator=seeded())
    assert torch.equal(groups[found.indices][found.labels], groups)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rbf.SimilarityLayer(["a"], "edit")("abc"), r"pass \['abc'\]"),
        (lambda: rbf.SimilarityLayer(["a"], "edit")([None]), "compare strings"),
        (lambda: rbf.SimilarityLayer(["a", 1], "edit"), "compare strings"),
        (lambda: rbf.SimilarityLayer(["a"], "edt"), "Did you mean 'edit'"),
        (lambda: rbf.SimilarityLayer(["a"], lambda a, b: 1.0)(["b"]), "pairwise"),
        (lambda: rbf.SimilarityLayer(torch.ones(2, 3), "cosine")(torch.ones(1, 2)), r"\(\.\.\., 3\)"),
        (lambda: rbf.kmedoids(["a", "a", "b"], 3, rbf.similarity.edit), "2 cover the items"),
        (lambda: rbf.kmedoids(torch.rand(9, 3), 2, rbf.similarity.cosine), "needs a distance"),
    ],
)
def test_a_mistake_names_its_fix(mistake, message):
    with pytest.raises(rbf.InputError, match=message):
        mistake()


def test_medoids_by_cosine_distance_of_arrays():
    directions = np.eye(3)[np.arange(90) % 3]
    x = np.arange(1, 91)[:, None] * (directions + 0.05 * np.random.default_rng(0).random((90, 3)))
    assert array(rbf.similarity.cosine(x, directions[:3].astype(int))) == pytest.approx(cosine_similarity(x, np.eye(3)))
    found = rbf.kmedoids(x, 3, lambda a, b: 1 - rbf.similarity.cosine(a, b))
    assert sorted((found.indices % 3).tolist()) == [0, 1, 2]
