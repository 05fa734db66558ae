import numpy as np
import pytest
from scipy import stats

from kfin.correlation import sample_onion, sample_vine, sample_with_spectrum
from kfin.finance.matrices import upper_entries


@pytest.mark.parametrize("eta", [0.5, 1, 4])
def test_every_onion_entry_has_its_beta_law(eta):
    law = stats.beta(eta + 2, eta + 2, loc=-1, scale=2)
    for entry in upper_entries(sample_onion(3000, 6, eta, rng=0)).T:
        assert stats.kstest(entry, law.cdf).pvalue > 1e-4


def test_onion_is_uniform_like_rejection_from_the_cube():
    x, y, z = np.random.default_rng(0).uniform(-1, 1, (3, 8000))
    volumes = 1 + 2 * x * y * z - x**2 - y**2 - z**2
    drawn = np.linalg.det(sample_onion(5000, 3, rng=1))
    assert stats.ks_2samp(drawn, volumes[volumes > 0]).pvalue > 1e-3


def test_vine_has_the_partial_correlations_asked_for():
    precision = np.linalg.inv(sample_vine(3000, 4, 2.0, rng=0))
    last = -precision[:, 2, 3] / np.sqrt(precision[:, 2, 2] * precision[:, 3, 3])
    assert stats.kstest(last, stats.beta(2, 2, loc=-1, scale=2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("positive", [False, True])
def test_given_spectra_are_kept(positive):
    spectra = np.linalg.eigvalsh(sample_onion(10, 12, rng=0))
    values, vectors = np.linalg.eigh(sample_with_spectrum(spectra, positive, rng=0))
    assert np.allclose(values, spectra, atol=1e-6)
    assert (vectors[..., -1] * vectors[:, :1, -1] > 0).all() == positive


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="average 1"):
        sample_with_spectrum([3.0, 1.0])
    with pytest.raises(ValueError, match="eta is 0"):
        sample_onion(1, 3, eta=0)
    with pytest.raises(ValueError, match="past the limit"):
        sample_vine(10**6, 1000, 1.0)
