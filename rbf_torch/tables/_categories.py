"""The categories or classes in a column, where one may have several spellings."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables._cells import GAPS, category_key, distinct, loose_key


def counted(column: pd.Series, *, exact: bool = False) -> Counter[str]:
    """The rows of each category, under its commonest spelling. Gaps are "". With `exact`, case and marks count."""
    codes, texts = distinct(column)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    exact = exact or are_signs(texts)
    for text, count in zip(texts.tolist(), np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        if count:
            groups[category_key(text) if exact else loose_key(text)][text] += count
    return Counter({key and group.most_common(1)[0][0]: group.total() for key, group in groups.items()})


def are_signs(texts: pd.Series) -> bool:
    """Among signs alone, a question mark is one more sign, and no gap."""
    return not any(character.isalnum() for text in texts for character in text)


def warn_of_merged(column: pd.Series, categories: Sequence[str]) -> None:
    by_key = {loose_key(category): category_key(category) for category in categories}
    for text in distinct(column)[1].tolist():
        category, key = by_key.get(loose_key(text)), category_key(text)
        if category and category != key and category.lower() == key.lower():
            warn(
                f"In column {column.name!r}, spellings such as {key[:40]!r} and {category[:40]!r} count as one. "
                f"If letter case tells them apart, use --type '{column.name}=exact'.",
                depth=3,
            )
            return


def numbers_among(categories: Sequence[str], column: pd.Series) -> np.ndarray:
    """Each cell's place among the categories, or −1. A category that is spelled just so comes first."""
    exact = {category_key(category): number for number, category in enumerate(categories)}
    alike = Counter(map(loose_key, categories))
    loose = {key: number for number, key in enumerate(map(loose_key, categories)) if alike[key] == 1}
    loose = dict.fromkeys(GAPS, loose.get("", -1)) | loose
    codes, texts = distinct(column)
    return np.array([exact.get(category_key(text), loose.get(loose_key(text), -1)) for text in texts.tolist()])[codes]
