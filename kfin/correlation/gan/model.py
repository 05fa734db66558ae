"""CorrGAN and its conditional extension, cCorrGAN (Marti, Goubet and Nielsen, 2021)."""

import hashlib
import os
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from kfin.arrays import Array
from kfin.checks import check_count, check_limit
from kfin.correlation.elliptope.nearest import nearest_correlation
from kfin.correlation.elliptope.ordering import order_hierarchically
from kfin.correlation.evaluation.features import MIN_SIZE
from kfin.correlation.gan.networks import LATENTS, Generator
from kfin.correlation.gan.training import BATCH, Training
from kfin.correlation.regimes import REGIMES, UNLABELLED, Names, RegimeModel, training_regimes
from kfin.correlation.torch_networks import export_weights, import_weights, seeded
from kfin.finance.matrices import Matrices, as_correlations
from kfin.parallel import blocks
from kfin.seeds import Seed, as_stream, job_seeds
from kfin.storage import storable

MAX_GAN_VALUES = 16_000_000  # assets squared times width, in one CorrGAN


@storable()
class CorrGAN(RegimeModel):
    """A convolutional GAN that draws a correlation matrix as an image, then projects it.

    Fitted with regimes it is the paper's cCorrGAN; without, the original CorrGAN. The projection
    leaves eigenvalues near zero: to invert the samples, use `CorrelationGenerator` instead.

    Parameters
    ----------
    width : int
        Channels of the generator. The paper's 128 give 4.7 million parameters at 80 x 80 and want
        a GPU.
    steps : int
        Batches of 16 matrices to train on.
    device : str
        Where torch trains, such as ``"cuda"``. Sampling runs on the processor.

    Examples
    --------
    >>> from kfin.correlation import sample_onion
    >>> gan = CorrGAN(width=4, steps=5, rng=0).fit(sample_onion(20, 8, rng=0), ["rally"] * 20)
    >>> gan.sample(3, regime="rally", rng=0).shape
    (3, 8, 8)
    """

    seed: int | None
    weights_: dict[str, np.ndarray]
    stream_: np.random.Generator

    def __init__(
        self, width: int = 16, steps: int = 2000, device: str = "cpu", rng: Seed = None
    ) -> None:
        self.width, self.steps = check_count(width, "width"), check_count(steps, "steps")
        self.device, self.rng = str(device), rng
        # Drawn once, so that calling fit again after an interruption is the same run.
        self.seed = None if rng is None else job_seeds(rng, 1)[0]

    def fit(
        self,
        matrices: Matrices,
        regimes: ArrayLike | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Train on (n, d, d) matrices, which are first put in hierarchical order.

        Parameters
        ----------
        regimes : (n,) array of str, optional
        checkpoint : path, optional
            Progress is written there every 200 steps, and the same call resumes from it with the
            same result as an unbroken run. A file made with other data or settings is refused.
        """
        stack = as_correlations(matrices, "matrices", MIN_SIZE)
        size, device = stack.shape[-1], available_device(self.device)
        remedy = "pass fewer assets or a smaller width"
        check_limit(size**2 * self.width, "Assets squared times width", MAX_GAN_VALUES, remedy)
        names, shares = training_regimes(regimes, len(stack))
        real, labels = torch.from_numpy(order_hierarchically(stack)).float(), _codes(names, shares)
        stream = as_stream(self.rng)
        fresh = int(stream.integers(2**63))
        seed = fresh if self.seed is None else self.seed
        settings = {
            "matrices": hashlib.sha256(real.numpy().tobytes()).hexdigest(),
            "regimes": hashlib.sha256(",".join(names).encode()).hexdigest(),
            "width": self.width,
            "steps": self.steps,
            "rng": self.seed,
        }
        training = Training(real, labels, self.width, seed, device)
        generator = training.run(
            self.steps, None if checkpoint is None else Path(checkpoint), settings
        )
        self.size_, self.weights_ = size, export_weights(generator)
        self.shares_, self.stream_ = shares, stream
        return self

    def sample(
        self, n: int, regime: ArrayLike | None = None, rng: Seed = None, project: bool = True
    ) -> Array:
        """(n, d, d) correlation matrices.

        Parameters
        ----------
        regime : str or (n,) array of str, optional
            None mixes the regimes as they were in training.
        rng : seed or numpy.random.Generator, optional
            None continues the model's own stream.
        project : bool
            False gives the network's output before `nearest_correlation`: symmetric and with a
            unit diagonal, but often not positive definite.
        """
        names, rng = self._request(n, regime, rng)
        labels = _codes(names, self.shares_)
        latents = torch.from_numpy(rng.standard_normal((n, LATENTS), np.float32))
        with seeded(0):
            generator = Generator(self.size_, self.width, len(self.shares_)).requires_grad_(False)
        import_weights(generator, self.weights_)
        generator.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        matrices = np.empty((n, self.size_, self.size_))
        for rows in blocks(n, BATCH):
            matrices[rows] = generator(latents[rows], labels[rows]).numpy()
        return np.asarray(nearest_correlation(matrices)) if project else matrices


def _codes(names: Names, shares: dict[str, float]) -> torch.Tensor:
    """Number the regimes in their natural order, as the generator's label channel expects."""
    seen = [name for name in (*REGIMES, UNLABELLED) if name in shares]
    return torch.tensor([seen.index(name) for name in names])


def available_device(device: str) -> torch.device:
    """The device of that name, or ValueError if this machine lacks it."""
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device is {device!r}, which torch cannot use here; pass 'cpu'."
        ) from error
