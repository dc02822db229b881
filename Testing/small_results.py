"""Small studies whose results are planned, so that an evaluation's tests depend on no model."""

import json

import numpy as np
import SimpleITK as sitk
from pcadetect.contract import layout
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.findings.result import Gland, Lesion, ModelInfo, Prediction, Reading, Result
from pcadetect.imaging.study import Provenance
from pcadetect.paths import hash_file

SHAPE, SPACING = (8, 40, 40), (0.8, 0.9, 3.0)
CORNERS = ((10, 10), (24, 24), (10, 24))
"""The row and column of each square lesion. The first is where a cancer lies."""
MODELS = {name: ModelInfo(version="1", sha256=name, performance="") for name in ("detector", "clinical")}


def save_volume(array, path):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(SPACING)
    sitk.WriteImage(image, path)
    return path


def draw_zones(radius):
    z, y, x = np.ogrid[-4:4, -20:20, -20:20]
    return (((3 * z) ** 2 + y**2 + x**2 < radius**2) * np.where(y > 3, 1, 2)).astype(np.uint8)


def draw_lesions(indices, shift=0):
    labels = np.zeros(SHAPE, np.uint8)
    for index in indices:
        row, column = CORNERS[index]
        labels[3:5, row : row + 5, column + shift : column + shift + 5] = index + 1
    return labels


def write_study(directory, name, significant, probabilities, *, radius=11, status="assessed", **cells):
    """Return a cohort row. `probabilities` maps indices of CORNERS to the lesions that a run will deliver."""
    (directory := directory / name).mkdir(parents=True)
    rng = np.random.default_rng(list(name.encode()))
    plan = {"probabilities": list(probabilities.items()), "radius": radius, "status": status}
    (directory / "plan.json").write_text(json.dumps(plan))
    return {
        "case": name,
        "patient": f"patient {name}",
        "t2": save_volume(100 * draw_zones(12) + 50 * rng.random(SHAPE, np.float32), directory / "t2.nrrd"),
        "zones": save_volume(draw_zones(12), directory / "zones.nii.gz"),
        "lesions": save_volume(draw_lesions([0] if significant else []), directory / "lesions.nii.gz"),
        "significant": significant,
    } | cells


def write_random_cohort(directory, count, seed=0):
    """The delivered probabilities rank the cancers, and are too high."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(count):
        significant = index % 2
        probabilities = {1: round(rng.uniform(0.5, 0.85), 3)} if rng.random() < 0.8 else {}
        if significant and rng.random() < 0.85:
            probabilities[0] = round(rng.uniform(0.7, 0.95), 3)
        cells = {
            "psa": round(rng.uniform(4, 12) + 4 * significant, 1),
            "pirads": int(rng.integers(2, 5)) + significant,
            "centre": "north" if index < count // 2 else "south",
        }
        rows.append(
            write_study(
                directory, f"s{index}", significant, probabilities, radius=rng.uniform(9, 14), **cells
            )
        )
    write_csv(directory / "cohort.csv", rows)
    return rows


class PlannedAnalyser:
    """Stands in for the Analyser, and writes the result that `write_study` planned."""

    def __init__(self):
        self.run_count = 0

    def run(self, request):
        self.run_count += 1
        plan, directory = json.loads(request.t2.with_name("plan.json").read_text()), request.output_dir
        if plan["status"] == "no_prostate":
            raise InputError("No prostate found.")
        probabilities = dict(plan["probabilities"]) if plan["status"] == "assessed" else {}
        directory.mkdir(exist_ok=True)
        sitk.WriteImage(sitk.ReadImage(request.t2), directory / "t2.nrrd")
        save_volume(draw_zones(plan["radius"]), directory / layout.ZONES)
        save_volume(draw_lesions(probabilities, shift=1), directory / layout.LESIONS)
        (directory / layout.READING).write_text(Reading(study_key="key").model_dump_json())
        geometry = {
            "center_lps_mm": (0, 0, 0),
            "volume_ml": 0.1,
            "diameter_mm": 4,
            "side": "left",
            "zone": "PZ",
        }
        result = Result(
            software_version="1",
            inputs={
                "t2": Provenance(sha256=hash_file(request.t2), pixel_mm=SPACING[:2], slice_thickness_mm=3)
            },
            models=MODELS,
            status=plan["status"],
            summary="",
            gland=Gland(volume_ml=40, peripheral_ml=10, transition_ml=30),
            lesions=[
                Lesion(id=index + 1, probability=probability, adc_mean=None, **geometry)
                for index, probability in probabilities.items()
            ],
            score=max(probabilities.values(), default=0.05) if plan["status"] == "assessed" else None,
            psa_density=request.psa and request.psa / 40,
            predictions=[Prediction(model="clinical", label="", value=0.5 + request.psa / 40, text="")]
            if request.psa
            else [],
            study_key="key",
            mask_sha256={name: hash_file(directory / name) for name in layout.MASKS},
        )
        (directory / layout.RESULT).write_text(result.model_dump_json())
        return result
