"""Adversarial training that can stop and resume."""

import copy
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kfin.checks import ConvergenceError
from kfin.correlation.gan.networks import LATENTS, Discriminator, Generator
from kfin.correlation.torch_networks import seeded
from kfin.parallel import progress
from kfin.storage import atomic_write

BATCH, RATE, BETAS = 16, 1e-3, (0.5, 0.99)
PENALTY = 0.1  # on the dense judge's squared gradient
LEVEL_WEIGHT = 10  # brings `_level_gap` to the size of the adversarial loss
CHECKPOINT_STEPS = 200  # a few seconds of work at 80 x 80


class Training:
    """The networks, their optimisers and the random stream: all that a checkpoint must hold.

    The result is `average`, a moving average of the generator's weights, which is steadier than
    the generator itself.
    """

    def __init__(
        self, real: Tensor, labels: Tensor, width: int, seed: int, device: torch.device
    ) -> None:
        self.real, self.labels, self.device = real, labels, device
        self.random, self.done = torch.Generator().manual_seed(seed), 0
        n_labels = int(labels.max()) + 1
        means, shares = real.mean(dim=(1, 2)), torch.linspace(0.01, 0.99, 50)
        levels = [means[labels == label].quantile(shares) for label in range(n_labels)]
        self.levels = torch.stack(levels).to(device)
        with seeded(seed):
            self.generator = Generator(real.shape[-1], width, n_labels)
            self.critic = Discriminator(real, n_labels)
        self.generator.get_parameter("last.bias").data.fill_(real.mean().clamp(-0.9, 0.9).atanh())
        for network in self.generator, self.critic:
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.generator_optimiser, self.critic_optimiser = (
            torch.optim.Adam(network.parameters(), RATE, BETAS, fused=True)
            for network in (self.generator, self.critic)
        )

    def run(self, steps: int, checkpoint: Path | None, settings: dict[str, object]) -> Generator:
        """Train until `steps` are done. `settings` must match those of an existing checkpoint."""
        if checkpoint is not None and checkpoint.exists():
            self._resume(checkpoint, settings)
        for _ in progress(range(self.done, steps), "Training the GAN"):
            self._step(steps)
            self.done += 1
            if checkpoint is not None and (self.done % CHECKPOINT_STEPS == 0 or self.done == steps):
                state = {name: part.state_dict() for name, part in self._parts().items()}
                rest = {"settings": settings, "done": self.done, "random": self.random.get_state()}
                with atomic_write(checkpoint) as file:
                    torch.save({**state, **rest}, file)
        return self.average

    def _step(self, steps: int) -> None:
        rows = torch.randint(len(self.real), (BATCH,), generator=self.random)
        latents = torch.randn(BATCH, LATENTS, generator=self.random).to(self.device)
        real, labels = self.real[rows].to(self.device), self.labels[rows].to(self.device)
        fake = self.generator(latents, labels)

        odds, statistics = self.critic(torch.cat([real, fake.detach()]), labels.repeat(2))
        (slopes,) = torch.autograd.grad(odds[:, 0].sum(), statistics, create_graph=True)
        loss = surprise(odds[:BATCH]) + surprise(-odds[BATCH:])
        if not loss.isfinite():
            raise ConvergenceError("GAN training", loss.item(), "Try another rng.")
        _descend(self.critic_optimiser, loss + PENALTY * slopes.square().sum(dim=1).mean())

        self.generator_optimiser.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - self.done / steps))
        loss = surprise(self.critic(fake, labels)[0])
        _descend(self.generator_optimiser, loss + LEVEL_WEIGHT * self._level_gap(fake, labels))
        for kept, latest in zip(
            self.average.parameters(), self.generator.parameters(), strict=True
        ):
            kept.lerp_(latest.detach(), min(1, 20 / steps))

    def _level_gap(self, fake: Tensor, labels: Tensor) -> Tensor:
        """The energy distance to each regime's real law of mean correlation, less a constant.

        Left to the discriminator, that law shrinks to a third of its width.
        """
        levels = fake.mean(dim=(1, 2))[:, None]
        pairs = (labels[:, None] == labels).float().fill_diagonal_(0)
        spread = ((levels - levels.T).abs() * pairs).sum() / pairs.sum()
        return 2 * (levels - self.levels[labels]).abs().mean() - spread

    def _parts(self) -> dict[str, torch.nn.Module | torch.optim.Optimizer]:
        names = "generator", "critic", "average", "generator_optimiser", "critic_optimiser"
        return {name: getattr(self, name) for name in names}

    def _resume(self, checkpoint: Path, settings: dict[str, object]) -> None:
        remedy = "delete it or pass another path"
        try:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
            changed = [name for name in settings if state["settings"][name] != settings[name]]
            if not changed:
                for name, part in self._parts().items():
                    part.load_state_dict(state[name])
                self.random.set_state(state["random"])
                self.done = int(state["done"])
        except Exception as error:  # torch raises many kinds for a file that is not its own
            raise ValueError(
                f"checkpoint {checkpoint} is damaged or not a CorrGAN's; {remedy}."
            ) from error
        if changed:
            raise ValueError(
                f"checkpoint {checkpoint} was made with other {' and '.join(changed)}; {remedy}."
            )


def surprise(odds: Tensor) -> Tensor:
    """-log D for (n, 2) log-odds of being real: summed over the judges, averaged over matrices."""
    return softplus(-odds).sum(dim=1).mean()


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()
