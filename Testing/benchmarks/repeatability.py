"""Measures how much two scans of one session disagree, with the shipped models.

    python Testing/benchmarks/repeatability.py DATA [--write]

It compares ProstateX-0001's two T2 series, and ProstateX-0218's two diffusion acquisitions. A lesion that the
detector reports in one scan only gets its second probability from the same, registered outline. ADC is also
compared in spheres throughout the gland, which neither scan has selected for being dark. `--write`
renews `models/repeatability.json`, which reports quote, and the table in `docs/follow-up.md`.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[1]))

from pcadetect import Analyser, Reading, Request
from pcadetect.contract.priors import ABSOLUTE_QUANTITIES, QUANTITIES, format_repeatability
from pcadetect.findings.priors import changes, matching
from pcadetect.findings.priors.registration import GlandRegion, register_glands, warp_labels
from pcadetect.imaging.geometry import (
    compute_bounding_box,
    compute_distance_map,
    convert_indices_to_lps,
    create_image_like,
)
from pcadetect.paths import get_bundle_root
from simulated_follow_up import Scan

MANUAL = Path(__file__).parents[2] / "docs" / "follow-up.md"
SIZES, SIGNALS = ("diameter_mm", "volume_ml"), ("adc_mean", "probability")
COLUMNS = (*SIZES, *SIGNALS, "gland_ml")
MIN_LIMITS = {"diameter_mm": changes.MIN_DIAMETER_CHANGE_MM, "gland_ml": 1.05}
"""A smaller change is not resolved. 5% is about one end slice of a gland."""
SPHERE_RADIUS_MM, SPHERE_COUNT = 5, 200


def list_sources(data, directory):
    """Return, by the name of each repeat, the Request fields of its two scans."""
    first, second = data / "dicom" / "ProstateX-0001", data / "dicom" / "ProstateX-0218"
    shutil.copytree(data / "more-dicom" / "ProstateX-0218-second-diffusion", directory)
    (t2_directory,) = second.glob("5.*")
    shutil.copytree(t2_directory, directory / "t2")
    return {
        "Two T2 series": [{"study": first, "t2_series": number} for number in ("6", "10")],
        "Two diffusion acquisitions": [{"study": second}, {"study": directory}],
    }


def analyse_scan(analyser, directory, **fields):
    result = analyser.run(Request(**fields, output_dir=directory))
    assert result.status == "assessed", result.summary
    return changes.summarise_study(result, Reading())


def transfer_lesions(source, target):
    """Return the lesions of the scan `source` on the grid of `target`."""
    transform, registration = register_glands(
        *(GlandRegion(scan["zones"], scan["t2"]) for scan in (target, source))
    )
    print(" ", registration.model_dump(include={"dice", "t2_correlation", "problem"}))
    return create_image_like(warp_labels(source["lesions"], transform, target["t2"]), target["t2"])


def measure_sphere_adc_ratio(scans):
    """Return the 95th percentile of the larger mean ADC over the smaller, for scans that share their T2."""
    grid, rng = scans[0]["zones"], np.random.default_rng(0)
    depths = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(grid > 0, True, False, True))
    centres = convert_indices_to_lps(rng.choice(np.argwhere(depths >= SPHERE_RADIUS_MM), SPHERE_COUNT), grid)
    box, ratios = compute_bounding_box(depths >= 0), []
    maps = [sitk.GetArrayFromImage(scan["adc"])[box] for scan in scans]
    for centre in centres:
        sphere = compute_distance_map(tuple(centre), grid[box[::-1]]) <= SPHERE_RADIUS_MM
        smaller, larger = sorted(adc[sphere & (adc > 0)].mean() for adc in maps)
        ratios.append(larger / smaller)
    return float(np.percentile(ratios, 95))


def compare_scans(analyser, sources, directory):
    """Return both studies' summaries, their matches, and (quantity, first value, second value) triples."""
    studies = [analyse_scan(analyser, directory / str(index), **sources[index]) for index in (0, 1)]
    scans = [Scan.from_result(directory / str(index)).images for index in (0, 1)]
    transferred = [transfer_lesions(*scans), transfer_lesions(*scans[::-1])]
    ids = [[lesion.id for lesion in study.lesions] for study in studies]
    regions = (
        matching.extract_regions(scans[1]["lesions"], ids[1]),
        matching.extract_regions(transferred[0], ids[0]),
    )
    matches = matching.group_matches(ids[1], ids[0], matching.link_lesions(*regions, {}))

    def pair_values(names, first, first_ids, second, second_ids):
        values = changes.combine_lesions(first, first_ids), changes.combine_lesions(second, second_ids)
        return [(name, values[0][name], values[1][name]) for name in names]

    triples = []
    for match in (match for match in matches if match.ids and match.prior_ids):
        triples += pair_values((*SIZES, *SIGNALS), studies[0], match.prior_ids, studies[1], match.ids)
    for index in (0, 1):
        sides = [(match.prior_ids, match.ids) for match in matches]
        if unmatched := [side[index] for side in sides if not side[1 - index]]:
            sitk.WriteImage(transferred[index], path := directory / f"lesions-{index}.nrrd")
            other = analyse_scan(analyser, directory / f"other-{index}", **sources[1 - index], lesions=path)
            for lesion_ids in unmatched:
                triples += pair_values(["probability"], studies[index], lesion_ids, other, lesion_ids)
    if "t2_series" in sources[0]:
        triples.append(("gland_ml", studies[0].gland_ml, studies[1].gland_ml))
    else:
        triples.append(("adc_mean", 1, measure_sphere_adc_ratio(scans)))
    return studies, matches, [triple for triple in triples if None not in triple]


def find_largest_disagreements(triples):
    limits = {}
    for name, first, second in triples:
        value = abs(first - second) if name in ABSOLUTE_QUANTITIES else max(first / second, second / first)
        limits[name] = round(max(value, limits.get(name, 0)), 3)
    return {name: limits[name] for name in COLUMNS if name in limits}


def main(data, *, writes):
    analyser, rows, all_triples, counts = Analyser(), [], [], []
    with tempfile.TemporaryDirectory() as name:
        for title, sources in list_sources(data, Path(name) / "second").items():
            studies, matches, triples = compare_scans(analyser, sources, Path(name) / title)
            print(title, *triples, sep="\n  ")
            all_triples += triples
            counts.append((len(matches), sum(not (match.ids and match.prior_ids) for match in matches)))
            limits = find_largest_disagreements(triples)
            cells = [format_repeatability(key, limits[key]) if key in limits else "–" for key in COLUMNS]
            rows.append([title, *map(str, counts[-1]), *cells])
    headings = ["Repeat", "Lesions", "In one scan only", *(QUANTITIES[key][0] for key in COLUMNS)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))
    print(table)
    if writes:
        limits = find_largest_disagreements(all_triples)
        record = changes.Repeatability(
            patient_count=len(rows),
            lesion_count=sum(count for count, _ in counts),
            unmatched_count=sum(count for _, count in counts),
            model_sha256=studies[0].model_sha256,
            limits={key: max(limit, MIN_LIMITS.get(key, 0)) for key, limit in limits.items()},
        )
        path = get_bundle_root() / "models" / changes.REPEATABILITY_FILE
        path.write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")
        text = re.sub(r"(?m)^\| Repeat \|.*\n(\|.*\n)*", table, MANUAL.read_text(encoding="utf-8"))
        MANUAL.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), writes="--write" in sys.argv)
