"""Fitting one network with MONAI's trainer, with progress and checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer, SimpleInferer
from rich.progress import Progress
from torch import nn


@runtime_checkable
class BatchSampler(Protocol):
    def draw_batch(
        self, rng: np.random.Generator, batch_size: int, device: torch.device
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a batch of inputs and their targets, on `device`."""


type Sampler = BatchSampler | Callable[[np.random.Generator], tuple[torch.Tensor, torch.Tensor]]
"""Draws a whole batch on the training device, or one patch on the CPU."""


class TrainingInferer(SimpleInferer):
    """The forward pass, in bfloat16 on a CPU that has its instructions. Elsewhere that is slower."""

    def __call__(
        self, inputs: torch.Tensor, network: Callable[..., torch.Tensor], *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        use_bfloat16 = inputs.is_cpu and torch.cpu._is_avx512_bf16_supported()
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=use_bfloat16):
            return network(inputs)


@dataclass
class Fitter:
    """A training config. Each batch depends only on the seed and the step, so resuming is deterministic."""

    loss: nn.Module
    optimizer: Callable[..., torch.optim.Optimizer]
    steps: int
    batch_size: int
    checkpoint_every: int = 100
    inferer: Inferer = field(default_factory=TrainingInferer)

    def fit(
        self, network: nn.Module, sampler: Sampler, *, seed: list[int], device: torch.device, checkpoint: Path
    ) -> nn.Module:
        """Train a network, resuming from `checkpoint` when that file exists."""
        network.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = self.optimizer(network.parameters())
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.03 * self.steps + 1), 1 - step / self.steps)
        )
        components = {"network": network, "optimizer": optimizer, "schedule": schedule}
        if checkpoint.exists():
            state = torch.load(checkpoint, map_location=device, weights_only=True)
            for name, component in components.items():
                component.load_state_dict(state[name])  # type: ignore[attr-defined]
        first_step = schedule.last_epoch
        if first_step == self.steps:
            return network.eval()

        trainer = SupervisedTrainer(
            device=device,
            max_epochs=1,
            epoch_length=self.steps - first_step,
            train_data_loader=self._generate_batches(sampler, seed, first_step, device),
            network=network,
            optimizer=optimizer,
            loss_function=self.loss,
            inferer=self.inferer,
            amp=device.type == "cuda",
            decollate=False,
        )
        with Progress() as progress:
            task = progress.add_task(checkpoint.stem, total=self.steps, completed=first_step)

            @trainer.on(Events.ITERATION_COMPLETED)
            def finish_step() -> None:
                schedule.step()
                progress.update(task, completed=(step := schedule.last_epoch))
                if step % self.checkpoint_every == 0 or step == self.steps:
                    # Reading the loss synchronises with the GPU, so it is not done at every step.
                    loss = trainer.state.output["loss"].item()
                    progress.update(task, description=f"{checkpoint.stem}, loss {loss:.3f}")
                    temporary_path = checkpoint.with_suffix(".partial")
                    torch.save({k: v.state_dict() for k, v in components.items()}, temporary_path)  # type: ignore[attr-defined]
                    temporary_path.replace(checkpoint)
                    if not progress.console.is_terminal:
                        progress.console.print(
                            f"{checkpoint.stem}: step {step} of {self.steps}, loss {loss:.3f}"
                        )

            trainer.run()
        return network.eval()

    @staticmethod
    def restore_checkpoint(network: nn.Module, checkpoint: Path) -> nn.Module:
        network.load_state_dict(torch.load(checkpoint, map_location="cpu", weights_only=True)["network"])
        return network

    def _generate_batches(
        self, sampler: Sampler, seed: list[int], first_step: int, device: torch.device
    ) -> Iterator[dict[str, torch.Tensor]]:
        for step in range(first_step, self.steps):
            rng = np.random.default_rng([*seed, step])
            if isinstance(sampler, BatchSampler):
                images, labels = sampler.draw_batch(rng, self.batch_size, device)
            else:
                patches = [sampler(rng) for _ in range(self.batch_size)]
                images, labels = map(torch.stack, zip(*patches, strict=True))
            yield {"image": images.contiguous(memory_format=torch.channels_last), "label": labels}
