"""Train the anatomy network without one PROMISE12 centre, and measure it there, with no volume correction.

Usage: python anatomy_centres.py DATA_DIRECTORY INITIAL_MODEL OUTPUT_DIRECTORY [CENTRE ...]

INITIAL_MODEL must not have been trained on PROMISE12. Training resumes from OUTPUT_DIRECTORY's checkpoints.
"""

import sys
from pathlib import Path

from pcadetect.methods.model_storage import load_model
from pcadetect.methods.segmentation.training import TrainingJob, read_training_config
from pcadetect.networks.device import SliceInferer
from pcadetect.networks.ensembles import AnatomyNet
from rich.console import Console

FINAL_JOB_INDEX = 5


def main(data_directory, initial_model, output_directory, *centres):
    data_directory, initial_model, output_directory = map(
        Path, (data_directory, initial_model, output_directory)
    )
    training = read_training_config(
        "anatomy",
        device="auto",
        cohorts=[data_directory / "prostatex" / name for name in ("studies.csv", "t2-crops.csv")],
        expert_cohorts=[data_directory / "promise12/studies.csv"],
        start_from=initial_model,
        reseat_masks=True,
    ).get_parsed_content("training")
    initial, inferer = load_model(initial_model, "anatomy").method, SliceInferer()
    cases, examples, _ = initial.read_examples(training.read_cases(Console()), "auto")
    case_centres = [case.columns.get("centre", "") for case in cases]
    output_directory.mkdir(parents=True, exist_ok=True)
    for centre in centres or sorted(set(case_centres) - {""}):
        rows = [row for row, name in enumerate(case_centres) if name == centre]
        if any(initial.lineage.get_out_of_fold_member(cases[row]) is not None for row in rows):
            sys.exit(f"{initial_model} was trained on patients of {centre}.")
        training_examples = [example for row, example in enumerate(examples) if row not in rows]
        job = TrainingJob(centre, initial.network.members[0], training_examples)
        member = training.fit_member(job, FINAL_JOB_INDEX, inferer.device, output_directory / f"{centre}.pt")
        result = training.task.validate(
            [cases[row] for row in rows],
            [examples[row] for row in rows],
            [AnatomyNet.from_members([member])] * len(rows),
            inferer,
        )
        for label, metric in result.metrics.items():
            if label.endswith(centre):
                print(f"{label}: {metric.value:.3f} ({metric.low:.3f} to {metric.high:.3f})")
        print(f"Lowest gland Dice: {min(row['gland'] for row in result.cases):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
