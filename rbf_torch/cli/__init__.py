"""The `rbf-torch` command."""

from rbf_torch.cli._main import main

__all__ = ["main"]
