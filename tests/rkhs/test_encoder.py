import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from kfin.rkhs import KernelGenerator
from kfin.rkhs.encoder import KernelEncoder

X = np.random.default_rng(0).normal(size=(60, 3)) * [1e-3, 1, 1e4]
P = np.tanh(X / X.std(axis=0))


def test_the_direct_inverse_is_the_formula():
    codes, new = P[:, :1], np.array([[0.1], [-0.3]])
    scale = np.median(pdist(codes))
    weights = np.linalg.solve(np.exp(-cdist(codes, codes) / scale), X - X.mean(axis=0))
    expected = X.mean(axis=0) + np.exp(-cdist(new, codes) / scale) @ weights
    assert np.allclose(KernelEncoder("identity").fit(X, codes).decode(new), expected, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("permutation", ["identity", "transport", "energy"])
def test_both_maps_pass_through_the_permuted_pairs(permutation, width):
    encoder = KernelEncoder(permutation, rng=0).fit(X, P[:, :width])
    paired = X[encoder.permutation_]
    assert np.allclose(encoder.decode(P[:, :width]), paired, atol=1e-4 * X.std(axis=0))
    assert np.allclose(encoder.encode(paired), P[:, :width], atol=1e-6)


def test_the_energy_permutation_gives_the_smoothest_decoder():
    fits = [
        KernelEncoder(name, rng=0).fit(X, P[:, 0]) for name in ("energy", "transport", "identity")
    ]
    assert fits[0].energy_ < 0.1 * min(fits[1].energy_, fits[2].energy_)


def test_columns_are_matched_by_name_and_repeated_codes_fit():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(time=10.0)
    encoder = KernelEncoder(rng=0).fit(frame, pd.Series(np.maximum(P[:, 0], 0)))
    pd.testing.assert_series_equal(encoder.encode(frame), encoder.encode(frame.iloc[:, ::-1]))
    decoded = encoder.decode([0.0, 0.5])
    assert list(decoded.columns) == list(frame.columns)
    assert (decoded["time"] == 10).all()


def test_rows_must_pair_up():
    with pytest.raises(ValueError, match="one code per row"):
        KernelEncoder().fit(X, P[:-1])


def test_labelled_rows_pair_by_label_and_a_seed_gives_the_same_fit_again():
    frame, codes = pd.DataFrame(X), pd.Series(P[:, 0])
    encoder = KernelEncoder(rng=0)
    expected = encoder.fit(frame, codes).decode([0.1, 0.5])
    pd.testing.assert_frame_equal(
        encoder.fit(frame, codes.sort_values()).decode([0.1, 0.5]), expected
    )
    with pytest.raises(ValueError, match="P has other row labels"):
        encoder.fit(frame, codes.set_axis(codes.index + 1))
    with pytest.raises(ValueError, match="one code per row"):
        encoder.fit(2 * X, P[:-1])
    pd.testing.assert_frame_equal(encoder.decode([0.1, 0.5]), expected)
    assert encoder.summary().loc["energy"].item() == encoder.energy_


@pytest.mark.parametrize("model", [KernelEncoder, KernelGenerator])
@pytest.mark.parametrize("seed", [-1, 0.5, "0"])
def test_a_bad_seed_is_named(model, seed):
    with pytest.raises(ValueError, match="rng is"):
        model(rng=seed)
