import numpy as np
import pytest

from jst.backends.transparent.encode import find_runs

A, B = np.arange(120).reshape(4, 5, 6), 120 + np.arange(48).reshape(4, 2, 6)


@pytest.mark.parametrize(
    ("indices", "count"),
    [
        (A.ravel(), 1),
        (A[::-1, 1:4], 1),
        (A[:, :, 2], 1),
        (A.transpose(1, 0, 2), 4),
        (np.concatenate([A, B], 1), 2),
        (np.arange(110, 130), 2),
        (np.array([[0, 1], [5, 6], [7, 8]]), 2),
        (np.array(130), 1),
        (A[:0], 0),
    ],
)
def test_a_few_runs_spell_out_the_indices(indices, count):
    runs, sources = find_runs(indices, [A.size, 0, B.size]), [A.ravel(), [], B.ravel()]
    read = [
        sources[source][start + repeat * step + i]
        for repeat in range(indices.size // max(runs[:, 2].sum(), 1))
        for source, start, length, step in runs
        for i in range(length)
    ]
    assert (read, len(runs)) == (indices.ravel().tolist(), count)
