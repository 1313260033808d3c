"""The categories or classes in a column, where one may have several spellings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from rbf_torch.errors import warn
from rbf_torch.tables.cells._text import GAPS, TRUTHS, are_truths, category_key, distinct, loose_key


def counted(column: pd.Series, *, exact: bool = False) -> Counter[str]:
    """The rows of each category, under its commonest spelling. Gaps are "". With `exact`, case and marks count."""
    codes, texts = distinct(column)
    groups: dict[Hashable, Counter[str]] = defaultdict(Counter)
    exact = exact or are_signs(texts)
    key = category_key if exact else _value if are_truths(texts) else loose_key
    for text, count in zip(texts.tolist(), np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        if count:
            groups[key(text)][text] += count
    return Counter({"" if key == "" else group.most_common(1)[0][0]: group.total() for key, group in groups.items()})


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
                f"If letter case tells them apart, use --type '{column.name}=exact'."
            )
            return


def numbers_among(categories: Sequence[str], column: pd.Series) -> np.ndarray:
    """Each cell's place among the categories, or −1."""
    codes, texts = distinct(column)
    return np.array([*map(numbering(categories), texts.tolist())])[codes]


def numbering(categories: Sequence[str]) -> Callable[[str], int]:
    """From a text to its place among the categories, or −1: by its spelling, or else loosely, or else by its value."""

    def by(key: Callable[[str], Hashable]) -> dict[Hashable, int]:
        alike = Counter(map(key, categories))
        return {found: number for number, found in enumerate(map(key, categories)) if alike[found] == 1}

    exact = {category_key(category): number for number, category in enumerate(categories)}
    loose, by_value = by(loose_key), by(_value)
    loose = dict.fromkeys(GAPS, loose.get("", -1)) | loose

    def number(text: str) -> int:
        found = exact.get(category_key(text), loose.get(loose_key(text)))
        return by_value.get(_value(text), -1) if found is None else found

    return number


def _value(text: str) -> Decimal | str:
    """One for True and 1, and for 007 and 7, since programs turn each into the other."""
    key = TRUTHS.get(key := loose_key(text), key)
    return Decimal(key) if len(key) < 19 and re.fullmatch(r"[-+]?\d*\.?\d+", key) else key
