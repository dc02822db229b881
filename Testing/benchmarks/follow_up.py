"""Measures the comparison with a prior: registration, matching under simulated motion, and its time.

    python Testing/benchmarks/follow_up.py DATA [registration] [simulation] [time]

DATA holds `picai-masks/exams.csv` and `prostatex/studies.csv`. Without a part's name, all three run.
"""

import itertools
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[1]))

from pcadetect import Analyser, Request
from pcadetect.datasets.cohort import read_cohort
from pcadetect.findings.priors.registration import GlandRegion, register_glands
from pcadetect.imaging.geometry import reorient_image, resample_image
from simulated_follow_up import EXPECTED_STATUSES, SEQUENCES, Scan, simulate_pair


def read_image(path):
    return reorient_image(sitk.ReadImage(path))


def measure_registration(data):
    exams = defaultdict(list)
    for case in read_cohort(data / "picai-masks" / "exams.csv"):
        exams[case.patient].append(case)
    registrations = []
    for cases in (cases for cases in exams.values() if len(cases) > 1):
        prior, current = sorted(cases, key=lambda case: int(case.columns["days"]))[-2:]
        regions = [GlandRegion(read_image(case.zones), None) for case in (current, prior)]
        registrations.append(register_glands(*regions)[1])
    print(f"Real pairs, masks only: {Counter(item.problem or 'good' for item in registrations)}")
    for name in ("rigid_dice", "dice"):
        values = [getattr(registration, name) for registration in registrations]
        print(f"  {name}: mean {np.mean(values):.3f}, min {min(values):.3f}")

    regions = []
    for case in (case for case in read_cohort(data / "prostatex" / "studies.csv") if case.zones):
        t2 = read_image(case.t2)
        regions.append(GlandRegion(resample_image(read_image(case.zones), t2, is_label_map=True), t2))
    problems = Counter(register_glands(*pair)[1].problem for pair in itertools.combinations(regions, 2))
    print(f"{problems.total()} pairs of different patients, with T2: {problems[None]} good; {problems}")


def find_lesion_id(labels, truth):
    """Return the id in `labels` that overlaps the mask `truth` most, or None."""
    counts = np.bincount(labels[truth], minlength=2)[1:]
    return int(counts.argmax()) + 1 if counts.any() else None


def score_pair(analyser, scans, scenarios, directory, *, uses_masks):
    """Yield for each planted lesion: is it outlined, is its match right, and its volume ratio's error.

    With `uses_masks`, the true outlines replace the detector's in the results that `directory` has.
    """
    for visit, scan in enumerate(scans):
        fields = scan.write(directory / f"images-{visit}", ["lesions"] if uses_masks else SEQUENCES)
        fields |= {"update": uses_masks, "priors": [directory / "0"] if visit else []}
        result = analyser.run(Request(**fields, output_dir=directory / str(visit)))
    label_maps = [
        sitk.GetArrayFromImage(read_image(directory / visit / "lesions.seg.nrrd")) for visit in "01"
    ]
    for label, scenario in scenarios.items():
        truths = [scan.get_array("lesions") == label for scan in scans]
        ids = [find_lesion_id(*pair) for pair in zip(label_maps, truths, strict=True)]
        if any(truth.any() and lesion_id is None for truth, lesion_id in zip(truths, ids, strict=True)):
            yield False, False, None
            continue
        match = next(
            match for match in result.priors[0].matches if ids[0] in match.prior_ids or ids[1] in match.ids
        )
        is_right = match.status == EXPECTED_STATUSES[scenario]
        is_right &= [match.prior_ids, match.ids] == [[lesion_id] if lesion_id else [] for lesion_id in ids]
        if not is_right:
            problem, codes = result.priors[0].registration.problem, [item.code for item in result.limitations]
            print(f"  {scenario}: {match.status}; registration problem: {problem}; {result.status} {codes}")
        error = None
        if is_right and all(ids):
            ratio = next(lesion.prior.volume_ratio for lesion in result.lesions if lesion.id == ids[1])
            error = round(abs(ratio * int(truths[0].sum()) / int(truths[1].sum()) - 1), 3)
        yield True, is_right, error


def measure_simulation(data):
    analyser, outcomes = Analyser(), {False: [], True: []}
    orders = itertools.cycle(
        [("grows", "vanishes", "shrinks", "appears"), ("shrinks", "appears", "grows", "vanishes")]
    )
    for seed, case in enumerate(read_cohort(data / "prostatex" / "studies.csv")):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            analyser.run(Request(**case.get_source_fields(), output_dir=directory / "source"))
            scan, rng = Scan.from_result(directory / "source"), np.random.default_rng(seed)
            *scans, scenarios = simulate_pair(scan, next(orders), rng)
            for uses_masks, rows in outcomes.items():
                rows += score_pair(analyser, scans, scenarios, directory, uses_masks=uses_masks)
        print(case.case, [rows[-len(scenarios) :] for rows in outcomes.values()], flush=True)
    for uses_masks, rows in outcomes.items():
        outlined, right, errors = zip(*rows, strict=True)
        errors = np.array([error for error in errors if error is not None])
        print(
            f"Simulated, {'true' if uses_masks else 'detected'} outlines: {len(rows)} planted lesions, "
            f"{sum(outlined)} outlined, {sum(right)} matched rightly. Volume ratios within 20%: "
            f"{(errors <= 0.2).sum()} of {len(errors)}; median error {np.median(errors):.0%}, "
            f"max {errors.max():.0%}"
        )


def measure_time(data):
    """Print warm CPU seconds, the best of three."""
    analyser, case = Analyser(), read_cohort(data / "prostatex" / "studies.csv")[2]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        analyser.run(Request(**case.get_source_fields(), output_dir=directory / "prior"))
        _, current, _ = simulate_pair(Scan.from_result(directory / "prior"), (), np.random.default_rng(0))
        paths, seconds = current.write(directory / "images", SEQUENCES), defaultdict(list)
        for repeat, priors in itertools.product(range(3), ([], [directory / "prior"])):
            output_directory = directory / f"{repeat}-{len(priors)}"
            for command, fields in (("run", paths | {"priors": priors}), ("update", {"update": True})):
                start = time.process_time()
                analyser.run(Request(**fields, output_dir=output_directory))
                seconds[command, bool(priors)].append(time.process_time() - start)
        size = sum(path.stat().st_size for path in (output_directory / "priors").glob("*/*"))
    for command in ("run", "update"):
        without, with_prior = (min(seconds[command, has_prior]) for has_prior in (False, True))
        print(f"{command}: {without:.2f} s; a prior adds {with_prior - without:.2f} s")
    print(f"The stored prior has {size / 1e6:.1f} MB")


if __name__ == "__main__":
    parts = {"registration": measure_registration, "simulation": measure_simulation, "time": measure_time}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
