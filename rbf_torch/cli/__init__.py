"""The `rbf-torch` command."""

from rbf_torch.cli._main import main
from rbf_torch.paths import check_output

__all__ = ["check_output", "main"]
