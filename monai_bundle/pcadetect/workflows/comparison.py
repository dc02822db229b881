"""`compare`: several methods on the same patients, with clinical baselines."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcadetect.datasets.cohort import Case
from pcadetect.datasets.tables import write_csv
from pcadetect.errors import InputError
from pcadetect.evaluation import metrics
from pcadetect.evaluation.case_rows import NO_IDS_WARNING, build_case_rows, require_examples
from pcadetect.evaluation.examples import Examples
from pcadetect.evaluation.folds import assign_folds, list_fold_splits
from pcadetect.evaluation.page import Section, write_page
from pcadetect.evaluation.paired import Entry, build_baselines, flatten_estimates, format_comparison_row
from pcadetect.evaluation.plots import plot_roc
from pcadetect.evaluation.report import build_failures_section
from pcadetect.filesystem.outputs import stage_outputs
from pcadetect.methods.centre_validation import split_by_centre
from pcadetect.methods.cross_validation import Splits
from pcadetect.methods.follow_up import resolve_follow_up_options
from pcadetect.methods.follow_up_folds import predict_fold_risks
from pcadetect.methods.interface import Method, get_classifier_class
from pcadetect.workers import IN_PROCESS, Workers
from pcadetect.workflows.parallel import cross_validate_trials, load_labelled_examples

COMPARISON_FILE = "comparison.csv"
COMPARISON_FILES = (COMPARISON_FILE, "differences.csv", "cases.csv", "c_index.csv", "report.html", "roc.png")


def parse_method(spec: str, cases: Sequence[Case], shared_options: Mapping[str, str]) -> Method:
    """Make a method from text such as `radiomics:selector=rfe,sequences=t2+adc`."""
    name, _, option_text = spec.partition(":")
    pairs = [option.split("=") for option in option_text.split(",") if option]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"{spec} cannot be read. Write it as radiomics:selector=rfe,sequences=t2+adc.")
    options = dict(shared_options) | {key.strip(): value.strip() for key, value in pairs}
    return get_classifier_class(name).from_options(cases, resolve_follow_up_options(cases, options))


def choose_splits(examples: Examples, hold_out: str | None, seed: int) -> Splits:
    """Return the folds by patient or, with `hold_out`, one split that tests on that centre."""
    if hold_out is None:
        return list_fold_splits(assign_folds(examples.cases, examples.labels, seed=seed))
    return split_by_centre(examples, hold_out)


def compare_methods(
    methods: Mapping[str, Method],
    cases: Sequence[Case],
    output: Path,
    *,
    hold_out: str | None = None,
    seed: int = 0,
    progress: Callable[[str], None] = lambda name: None,
    pool: Workers = IN_PROCESS,
) -> list[Section]:
    """Write the metrics, their paired differences and the predictions. Return the first two as tables."""
    examples_by_key = load_common_examples(methods, cases, pool)
    task, common = next(iter(methods.values())).task, next(iter(examples_by_key.values()))
    test_splits = choose_splits(common, hold_out, seed)
    tested = common.take(np.sort(np.concatenate([test for _, test in test_splits])))
    entries, prediction_rows = [], []
    results = cross_validate_trials(
        [(method, examples_by_key[method.examples_key], test_splits) for method in methods.values()],
        seed,
        pool,
    )
    risks_by_name, lost_by_key = {}, _load_common_lost_examples(methods, cases)
    for name, method in methods.items():
        progress(name)
        predicted = (result := next(results)).predicted
        case_rows = build_case_rows(task, tested, predicted, label=tested.labels)
        if method.config.time:
            examples, lost = examples_by_key[method.examples_key], lost_by_key.get(method.examples_key)
            risks_by_name[name] = predict_fold_risks(method.config, examples, lost, test_splits, result)
            case_rows = risks_by_name[name].merge_case_rows(case_rows)
        entries.append(Entry.from_model(name, task, tested, predicted))
        prediction_rows += [{"method": name} | row for row in case_rows]
    entries += build_baselines(task, tested)
    metric = metrics.get_primary_metric(task)
    metric_rows = [entry.estimate_metrics(seed) for entry in entries]
    differences = [
        first.estimate_difference(second, metric, seed)
        for first, second in itertools.combinations(entries, 2)
    ]

    tables = [
        Section(
            "Figures",
            f"{describe_protocol(tested, hold_out)} The 95% intervals come from a bootstrap over patients. "
            "Picking the best line afterwards flatters it.",
            [format_comparison_row(row) for row in metric_rows],
        ),
        Section(
            f"Paired differences in {metrics.TITLES[metric]}",
            "The first less the second, on the rows that both have. There is no correction for their number.",
            [format_comparison_row(row) for row in differences],
        ),
    ]
    c_index_rows = [{"method": name} | risks.estimate_metrics(seed) for name, risks in risks_by_name.items()]
    if c_index_rows:
        text = (
            "On all patients, with those who were lost before the horizon. The tables above leave them out."
        )
        rows = [
            {metrics.TITLES.get(key, "Method"): value for key, value in row.items()} for row in c_index_rows
        ]
        tables.append(Section("Time to the event", text, rows))
    curves = {
        entry.name: (tested.labels[entry.has_score], entry.scores[entry.has_score]) for entry in entries
    }
    plots = [Section("Plots", "", plots={"roc": plot_roc(curves)})] if task.binary else []
    plots += [
        risks.build_section(f"Risk groups of {name}", f"kaplan_meier_{number}")
        for number, (name, risks) in enumerate(risks_by_name.items(), start=1)
    ]
    with stage_outputs(output, COMPARISON_FILES) as directory:
        if c_index_rows:
            write_csv(directory / "c_index.csv", [flatten_estimates(row) for row in c_index_rows])
        write_csv(directory / COMPARISON_FILE, [flatten_estimates(row) for row in metric_rows])
        write_csv(
            directory / "differences.csv",
            [flatten_estimates(row) for row in differences],
            ["first", "second"],
        )
        write_csv(directory / "cases.csv", prediction_rows)
        write_page(
            directory,
            task.label.partition(", ")[0],
            [*tables, *plots, build_failures_section(common.failures, common.unlabelled)],
        )
    return tables


def describe_protocol(tested: Examples, hold_out: str | None) -> str:
    """Describe the test protocol of `tested` in one sentence."""
    if not tested.by_patient:
        return f"Cross-validated on {len(tested)} rows; {len(tested.failures)} cases failed. {NO_IDS_WARNING}"
    description = (
        f"Tested on {hold_out}, after training elsewhere" if hold_out else "Cross-validated by patient"
    )
    return (
        f"{description}: {len(tested)} rows of {len(set(tested.patients))} men; "
        f"{len(tested.failures)} cases failed."
    )


def load_common_examples(
    methods: Mapping[str, Method], cases: Sequence[Case], pool: Workers
) -> dict[object, Examples]:
    """Read `cases` once for each `examples_key`, and keep those on which no method failed."""
    task_mismatch = InputError(
        "These methods predict different things. Compare one task and label at a time."
    )
    if (
        len({(method.config.task, method.config.label, method.config.horizon) for method in methods.values()})
        > 1
    ):
        raise task_mismatch
    readers = {method.examples_key: method for method in methods.values()}
    examples_by_key = {
        key: require_examples(load_labelled_examples(method, cases, pool), [cases[0].table])
        for key, method in readers.items()
    }
    failed = {failure.case: failure for examples in examples_by_key.values() for failure in examples.failures}
    for key, examples in examples_by_key.items():
        rows = np.flatnonzero([case not in failed for case in examples.cases])
        if not rows.size:
            raise InputError(f"No case of {cases[0].table} suits all these methods. Compare fewer of them.")
        examples_by_key[key] = replace(examples.take(rows), failures=list(failed.values()))
    if len({(*examples.cases, *examples.labels) for examples in examples_by_key.values()}) > 1:
        raise task_mismatch
    return examples_by_key


def _load_common_lost_examples(
    methods: Mapping[str, Method], cases: Sequence[Case]
) -> dict[object, Examples]:
    """Return, by `examples_key`, the cases lost before the horizon on which no method failed."""
    readers = {method.examples_key: method for method in methods.values() if method.config.time}
    lost_by_key = {
        key: lost for key, method in readers.items() if (lost := method.read_lost_examples(cases)) is not None
    }
    failed = {failure.case for lost in lost_by_key.values() for failure in lost.failures}
    return {
        key: lost.take(np.flatnonzero([case not in failed for case in lost.cases]))
        for key, lost in lost_by_key.items()
    }
