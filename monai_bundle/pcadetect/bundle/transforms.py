"""The pipeline's three anatomy steps, as `preprocessing`, `inferer` and `postprocessing`.

Tensors follow MONAI's conventions: [channel, x, y, z], with an affine to RAS millimetres.
"""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks import eval_mode
from monai.transforms import MapTransform

from pcadetect.contract.notices import create_notice
from pcadetect.errors import InputError
from pcadetect.imaging.geometry import compute_bounding_box, get_orientation_code, reorient_image
from pcadetect.imaging.reader import read_study
from pcadetect.methods.anatomy.inference import CropPrediction, convert_to_anatomy, predict_crop
from pcadetect.networks.device import SliceInferer
from pcadetect.request import Source
from pcadetect.transforms.grid import to_network_grid

_FLIP_RAS_LPS = np.diag([-1.0, -1, 1, 1])

type Data = Mapping[Hashable, Any]


class LoadT2d(MapTransform):
    """Reads a volume file, or the axial T2 of a DICOM directory or zip, with the checks of a run."""

    def __call__(self, data: Data) -> Data:
        loaded = dict(data)
        for key in self.key_iterator(data):
            path = Path(data[key])
            is_dicom = path.is_dir() or path.suffix.lower() == ".zip"
            tensor = convert_to_tensor(read_study(Source(study=path) if is_dicom else Source(t2=path)).t2)
            tensor.meta |= {
                "filename_or_obj": str(path),
                "original_affine": tensor.affine.numpy().copy(),
                "spatial_shape": np.array(tensor.shape[1:]),
            }
            loaded[key] = tensor
        return loaded


class ToNetworkGridd(MapTransform):
    """Reorients to LPS, and resizes to pixels of 1 mm and slices of about 3 mm."""

    def __call__(self, data: Data) -> Data:
        resized = dict(data)
        for key in self.key_iterator(data):
            tensor = convert_to_tensor(to_network_grid(convert_to_image(data[key][0], data[key].affine)))
            tensor.meta = data[key].meta | {"affine": tensor.affine}
            resized[key] = tensor
        return resized


class AnatomyInferer(Inferer):
    """Locates the gland in each volume of a batch, and runs the 2D network on a crop around it.

    The output's channels are the gland's logit, and the peripheral minus the transition zone's probability.
    Outside the crop both are NaN.
    """

    def __init__(self, device: str = "auto") -> None:
        self._inferer = SliceInferer(str(device))

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        outputs = torch.full((len(inputs), 2, *inputs.shape[2:]), torch.nan)
        affines = getattr(inputs, "affine", torch.diag(torch.tensor([-1.0, -1, 3, 1]))).expand(
            len(inputs), 4, 4
        )
        with eval_mode(network):
            for output, volume, affine in zip(outputs, torch.as_tensor(inputs), affines, strict=True):
                grid = convert_to_image(volume[0], affine)
                if crop := predict_crop(grid, network, self._inferer):
                    start = grid.TransformPhysicalPointToIndex(crop.grid.GetOrigin())
                    _paste_crop(output, np.stack([crop.gland_logit.T, crop.peripheral_margin.T]), start)
        return outputs


class ExtractZonesd(MapTransform):
    """Makes the zones from `AnatomyInferer`'s output, on the grid that `image_key` was loaded with.

    It raises InputError if there is no prostate.
    """

    def __init__(
        self, keys: KeysCollection, image_key: str, min_certainty: float, min_gland_ml: float
    ) -> None:
        super().__init__(keys)
        self.image_key, self.min_certainty, self.min_gland_ml = image_key, min_certainty, min_gland_ml

    def __call__(self, data: Data) -> Data:
        extracted, image = dict(data), data[self.image_key]
        t2 = convert_to_image(
            torch.zeros(*map(int, image.meta["spatial_shape"])), image.meta["original_affine"]
        )
        for key in self.key_iterator(data):
            logit, margin = (convert_to_image(channel, image.affine) for channel in data[key])
            box = compute_bounding_box(~np.isnan(sitk.GetArrayViewFromImage(margin)))
            crop = None
            if box[0].stop:
                arrays = (sitk.GetArrayFromImage(channel)[box] for channel in (logit, margin))
                crop = CropPrediction(logit[box[::-1]], *arrays)
            anatomy = convert_to_anatomy(crop, reorient_image(t2))
            if not anatomy.is_prostate(self.min_certainty, self.min_gland_ml):
                raise InputError(create_notice("no_prostate", source=image.meta["filename_or_obj"]))
            extracted[key] = zones = convert_to_tensor(
                reorient_image(anatomy.zones, get_orientation_code(t2))
            )
            zones.meta = image.meta | {"affine": zones.affine, "certainty": anatomy.certainty}
        return extracted


def convert_to_tensor(image: sitk.Image) -> MetaTensor:
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return MetaTensor(sitk.GetArrayFromImage(image).T[None], affine=torch.from_numpy(_FLIP_RAS_LPS @ affine))


def convert_to_image(volume: torch.Tensor, ras_affine: Any) -> sitk.Image:
    """Invert `convert_to_tensor`, for one channel."""
    affine = _FLIP_RAS_LPS @ torch.as_tensor(ras_affine).cpu().numpy()
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image = sitk.GetImageFromArray(volume.detach().cpu().numpy().T)
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image


def _paste_crop(output: torch.Tensor, crop: np.ndarray, start: Sequence[int]) -> None:
    """`crop` can reach past the edges of `output`."""
    low, high = np.maximum(start, 0), np.minimum(np.add(start, crop.shape[1:]), output.shape[1:])
    output[:, *map(slice, low, high)] = torch.from_numpy(crop[:, *map(slice, low - start, high - start)])
