"""The `rbf-torch` command."""

from rbf_torch.cli._main import check_output, main

__all__ = ["check_output", "main"]
