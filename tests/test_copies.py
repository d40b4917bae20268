"""Copies of rows: finding them, and keeping them from fooling the choice of the ridge."""

import numpy as np
import pytest

from widekern.models.copies import find_copies


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64, np.uint8])
def test_copies_are_grouped_as_a_dictionary_groups_them(kind, rng):
    X, y = rng.integers(2, size=(300, 2, 3)).astype(kind), rng.integers(3, size=300)
    seen = {}
    expected = [seen.setdefault((row.tobytes(), label), len(seen)) for row, label in zip(X, y, strict=True)]
    copies = find_copies(np.asfortranarray(X), y)
    assert copies.group.tolist() == expected
    assert copies.first.tolist() == [expected.index(group) for group in range(len(seen))]
    assert copies.count == 300 - len(seen)
    assert copies.totals().tolist() == [expected.count(group) for group in range(len(seen))]


def test_equal_values_are_copies_however_they_are_spelt():
    X = np.array([[0.0, np.nan], [-0.0, -np.nan], [1.0, -1.0], [-1.0, 1.0], [1.0, np.nextafter(-1, 0)]])
    assert find_copies(X).group.tolist() == [0, 0, 1, 2, 3]
