from dataclasses import dataclass

import pytest
from samples import houses

from rbf_torch.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    houses(300, 0).to_csv("train.csv", index=False)
    houses(200, 1).to_csv("test.csv", index=False)

    def run(command):
        try:
            main(command.split())
        except SystemExit as stop:
            return Outcome(stop.code, *capsys.readouterr())
        return Outcome(0, *capsys.readouterr())

    return run
