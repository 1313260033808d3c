"""On breast cancer: why λ barely matters, why test accuracy beats training accuracy, and why small k jumps about."""

import pandas as pd
import torch
from experiment_tools import accuracies, breast_cancer, fitted, output_folder, save, seeded
from matplotlib.figure import Figure

import rbf_torch as rbf

GAMMA, ALPHA, K = 0.1, 0.01, 4

folder = output_folder(__doc__)
split = breast_cancer(standardised=True)
x, y = split[:2]
figure = Figure(figsize=(13, 7), layout="constrained")
(spectrum, by_split, by_start), (by_alpha, gaps, by_error) = figure.subplots(2, 3)

penalties = []
for k in (K, 50):
    centers = rbf.kmeans(x, k, n_init=10, generator=seeded(0)).centers
    eigenvalues = torch.linalg.svdvals(rbf.RBFLayer.from_centers(centers, gamma=GAMMA)(x).detach()) ** 2
    spectrum.semilogy(range(1, k + 1), eigenvalues, "o", ms=4, label=f"k = {k}")
    for alpha in torch.logspace(-4, 4, 17).tolist():
        network = fitted(x, y, centers, GAMMA, alpha)
        scores = {"beta_norm": network.beta.norm().item(), "least_eigenvalue": eigenvalues[-1].item()}
        penalties.append({"question": "alpha", "k": k, "alpha": alpha} | scores | accuracies(network, split))
spectrum.axhspan(1e-4, 1, color="grey", alpha=0.2, label="the grid of λ")
spectrum.set(title="1. Eigenvalues of ZᵀZ", xlabel="Rank")
line = pd.DataFrame(penalties).query("k == @K")
by_alpha.semilogx(line["alpha"], line["test"], label="test accuracy")
by_alpha.semilogx(line["alpha"], line["beta_norm"] / line["beta_norm"].max(), label="‖β‖, as a share of its largest")
by_alpha.set(title=f"1. β shrinks, and the signs stay (k = {K})", xlabel="λ")

splits = []
for state in range(200):
    other = breast_cancer(standardised=True, random_state=state)
    centers = rbf.kmeans(other[0], K, n_init=10, generator=seeded(0)).centers
    splits.append(
        {"question": "split", "k": K, "seed": state} | accuracies(fitted(*other[:2], centers, GAMMA, ALPHA), other)
    )
scores = pd.DataFrame(splits)
gap = scores["test"] - scores["training"]
by_split.plot(scores["training"], scores["test"], ".", alpha=0.5)
by_split.plot(scores["training"][42], scores["test"][42], "o", label="random_state = 42")
by_split.axline((0.93, 0.93), slope=1, color="grey", linewidth=1)
by_split.set(title="2. Accuracy on 200 splits", xlabel="Training", ylabel="Test")
gaps.hist(gap, 20)
gaps.axvline(gap[42], color="C1", label="random_state = 42")
gaps.set(title="2. Test minus training accuracy", ylabel="Splits")

starts = []
for index, k in enumerate((2, 3, K, 7, 50)):
    for seed in range(100):
        clustering = rbf.kmeans(x, k, init="random", generator=seeded(seed))
        setting = {"question": "start", "k": k, "seed": seed, "inertia": clustering.inertia.item()}
        starts.append(setting | accuracies(fitted(x, y, clustering.centers, GAMMA, ALPHA), split))
    by_start.plot(index + torch.linspace(-0.3, 0.3, 100), [run["test"] for run in starts[-100:]], ".", color="C0", ms=3)
runs = pd.DataFrame(starts)
by_start.set(title="3. 100 starts", xlabel="k", ylabel="Test accuracy", xticks=range(5), xticklabels=runs["k"].unique())
by_error.plot("inertia", "test", "o", data=runs.query("k == @K"), alpha=0.3)
by_error.set(title=f"3. Where k-means stopped (k = {K})", xlabel="Its error", ylabel="Test accuracy")
for panel in (spectrum, by_alpha, by_split, gaps):
    panel.legend(fontsize=8)

save(folder, "questions", figure, pd.DataFrame(penalties + splits + starts))
print(line[["alpha", "least_eigenvalue", "beta_norm", "test"]].iloc[::4].to_string(index=False))
print(f"Test minus training: {gap[42]:+.3f} at 42, mean {gap.mean():+.3f}, standard deviation {gap.std():.3f}.")
print(f"It is positive in {(gap > 0).mean():.0%} of the splits.")
print(
    runs.groupby("k").agg(
        minima=("inertia", lambda errors: errors.round(3).nunique()),
        low=("test", "min"),
        high=("test", "max"),
        spread=("test", "std"),
    )
)
