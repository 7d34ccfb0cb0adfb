import numpy as np
import pytest
from scipy import sparse

from earl_ray import ContinualClassifier, InputError
from earl_ray.tables.sparse import SPARSE, SparseColumn, table_of_sparse
from tests.support.files import save

WIDTH = 1_000_000


def documents(labels, seed):
    """Each has three of its class's five words, and four that tell nothing."""
    random = np.random.default_rng(seed)
    own = 200_003 * labels[:, None] + random.integers(5, size=(len(labels), 3))
    words = np.column_stack([own, random.integers(WIDTH, size=(len(labels), 4))])
    return sparse.csr_matrix(
        (np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 7)), (len(labels), WIDTH)
    )


@pytest.fixture(autouse=True)
def few_values(monkeypatch):
    monkeypatch.setattr("earl_ray.tables.sparse.SPARSE_VALUES", 256)
    monkeypatch.setattr("earl_ray.tables.sparse._MOST_KEPT", 32)


def test_a_million_columns_are_learnt_updated_and_saved(cli, tmp_path):
    first, every = np.arange(90) % 3, np.arange(120) % 4
    model = ContinualClassifier().fit(documents(first, 0), first)
    # The new class has only words that are hashed.
    model.partial_fit(documents(every, 1).tocoo(), every).save(tmp_path / "m")
    loaded, asked = ContinualClassifier.load(tmp_path / "m"), documents(every, 2)
    assert loaded.score(asked, every) > 0.9 and loaded.n_features_in_ == WIDTH
    np.testing.assert_allclose(loaded.predict_proba(asked[5:6].toarray()), model.predict_proba(asked)[5:6], atol=1e-9)
    with pytest.raises(InputError, match="has 9 features, but ContinualClassifier is expecting 1000000"):
        loaded.predict(asked[:, :9])
    with pytest.raises(InputError, match="row 1 has NaN"):
        loaded.predict(asked * np.nan)
    status, said = cli("predict", "m", save(tmp_path / "t.csv", "a,b\n1,2\n"), "--out", "p.csv")
    assert status == 2 and "reads a sparse matrix" in said


def test_a_network_learns_them_too():
    labels = np.arange(600) % 3
    model = ContinualClassifier(method="er", epochs=10).fit(documents(labels, 0), labels)
    assert model.score(documents(labels, 1), labels) > 0.9


def test_many_rows_are_stored_in_parts(monkeypatch):
    sizes, encode = [], SparseColumn.encode
    monkeypatch.setattr(SparseColumn, "encode", lambda self, table: sizes.append(table.rows) or encode(self, table))
    monkeypatch.setattr("earl_ray.estimator.inputs._VALUES_OF_A_PART", 50 * 3072)
    labels = np.repeat([0, 1, 2], 40)
    model = ContinualClassifier().fit(documents(labels, 0), labels * 10)
    assert model.score(documents(labels, 1), labels * 10) > 0.9 and sizes == [40] * 6

    broken, before = documents(labels, 2), model.predict_proba(documents(labels, 1))
    broken.data[-1] = np.inf
    with pytest.raises(InputError, match="row 120 has NaN or infinity"):
        model.partial_fit(broken, labels)
    assert np.array_equal(model.predict_proba(documents(labels, 1)), before)


def test_a_column_is_kept_or_hashed_as_scikit_learn_hashes():
    from sklearn.utils import murmurhash3_32

    row = sparse.csr_matrix(([1.0, 2.0], [7, 999_999], [0, 2]), (1, WIDTH))
    (stored,) = SparseColumn(SPARSE, width=WIDTH, values=12, kept=(3, 7)).encode(table_of_sparse(row, "X"))
    expected, hashed = np.zeros(12), murmurhash3_32(999_999)
    expected[[1, 2 + abs(hashed) % 10]] = np.arcsinh([1, 2 * np.sign(hashed)])
    np.testing.assert_allclose(stored, expected)
