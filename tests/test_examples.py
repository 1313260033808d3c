import gzip
import re
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", [example, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what Lightning sets is undone
    return run


def write_idx(path, values):
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


def test_both_heads_learn_made_up_images(run, tmp_path):
    random = np.random.default_rng(0)
    patterns = random.integers(200, size=(10, 28, 28))
    for part, n_images in (("train", 400), ("t10k", 100)):
        labels = np.arange(n_images) % 10
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
        write_idx(
            tmp_path / f"{part}-images-idx3-ubyte.gz", patterns[labels] + random.integers(50, size=(n_images, 28, 28))
        )
    flags = "--data.n_unseen 4 --data.batch_size 16 --model.n_centers 12 --trainer.enable_progress_bar false"
    config = ROOT / "configs/fashion_mnist.yaml"
    printed = run("fashion_mnist.py", "--config", config, "--data.folder", tmp_path, *flags.split())
    results = {(head, name): float(value) for head, name, value in re.findall(r"(\w+) +(.+?) +(\d\.\d+)", printed)}
    for head in ("rbf", "linear"):
        for name in ("test accuracy", "AUROC, max softmax", "AUROC, max logit", "AUROC, Mahalanobis"):
            assert results[head, name] > 0.9
    assert results["rbf", "AUROC, max activation"] > 0.9


@pytest.mark.slow
def test_learned_centres_bring_poisson_near_its_exact_solution(run):
    printed = run("poisson.py", "--points", 24, "--steps", 120)
    fixed, learned = map(float, re.findall(r"relative L2 (\S+)", printed))
    assert learned < 0.01 < fixed
