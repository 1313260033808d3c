"""scikit-learn's bundled data sets, as tables."""

import pandas as pd

from rbf_torch.checks import require_choice


def bundled_table(name: str) -> pd.DataFrame:
    """The data set, with its target in the column "target"."""
    require_choice("The data set", name, ["breast_cancer", "diabetes", "digits", "iris"])
    from sklearn import datasets  # takes seconds, and nothing else here needs it

    return getattr(datasets, f"load_{name}")(as_frame=True).frame
