"""The augmentation and the optimiser settings that both stages are trained with."""

from functools import partial

import numpy as np
import torch
from torch import nn

from pcadetect.filesystem.temporary import create_temporary_directory
from pcadetect.methods.segmentation.fitting import Fitter, Sampler
from pcadetect.networks.optimiser import ConvMuon


def fit_network(
    network: nn.Module, sampler: Sampler, loss: nn.Module, *, steps: int, seed: int, device: torch.device
) -> nn.Module:
    """Train `network`, and round its weights to half precision, so that metrics describe what is stored."""
    optimizer = partial(ConvMuon, lr=0.01, weight_decay=0.05)
    fitter = Fitter(loss, optimizer, steps, batch_size=16, checkpoint_every=steps)
    with create_temporary_directory() as directory:
        fitter.fit(network, sampler, seed=[seed], device=device, checkpoint=directory / "network.pt")
    return network.cpu().half().float()


def jitter_stain(densities: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Mix and scale the channels of optical densities (3, H, W) at random."""
    mixing = (np.eye(3) + rng.normal(0, 0.07, (3, 3))) * np.exp(rng.uniform(-0.35, 0.35))
    return torch.tensordot(torch.from_numpy(mixing).float(), densities, dims=1)
