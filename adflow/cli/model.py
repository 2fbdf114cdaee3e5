"""The ``adflow-model`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import logging
import os
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from adflow.bids.tsv import write_tsv
from adflow.cli.common import exit_status
from adflow.cli.model_parser import build_parser
from adflow.errors import DatasetError

if TYPE_CHECKING:
    from adflow.training.experiment import Experiment
    from adflow.training.train import Part


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's products are small, and PyTorch has the cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Spinning threads stall jobs that share cores.
    logging.basicConfig(format="%(message)s")
    logging.getLogger("adflow").setLevel(logging.INFO)
    return exit_status("adflow-model", lambda: _run(arguments))


def _run(arguments: Namespace) -> int:
    commands = {
        "train": _train,
        "predict": _predict,
        "evaluate": _evaluate,
        "compare": _compare,
        "paper": _paper,
        "norms": _norms,
        "info": _info,
    }
    if "nprocs" in arguments:
        _limit_cores(arguments.nprocs)
    print(commands[arguments.command](arguments))
    return 0


def _limit_cores(nprocs: int | None) -> None:
    """All parallel work takes its number of threads from PyTorch, which by itself sees the whole node."""
    import torch

    from adflow.run.execution.resources import allocated_cores

    torch.set_num_threads(nprocs or min(torch.get_num_threads(), allocated_cores()))


def _train(arguments: Namespace) -> str:
    from adflow.models.recipe import load_recipe
    from adflow.training.train import Part, plan_experiment, train_experiment

    changes = dict(arguments.set) | _cohort_changes(arguments)
    if arguments.target:
        changes |= {"cohort.classes": ()}
    if arguments.classes:
        changes["cohort.classes"] = arguments.classes
    experiment = plan_experiment(
        arguments.derivatives,
        arguments.model_dir,
        load_recipe(arguments.recipe, changes),
        labels=arguments.labels,
        name=arguments.name,
        start_from=arguments.start_from,
        fixed_classes=bool(arguments.classes),
        network_code=arguments.network_code,
        weights=arguments.weights,
    )
    part = Part(
        arguments.trial,
        arguments.fold,
        arguments.network,
        arguments.device,
        arguments.cache_dir,
        arguments.weights,
    )
    if arguments.dry_run:
        return _still_to_train(experiment, part)
    complete = train_experiment(experiment, part)
    return (
        f"Complete trials in {arguments.model_dir}: {len(complete)} of {len(experiment.trials)}. "
        f"The splits name people, so they are kept beside that folder, in {experiment.private.name}."
    )


def _still_to_train(experiment: "Experiment", part: "Part") -> str:
    """A line for each network, as the options that select it. workflows/slurm.sh reads them."""
    experiment.check_folder()
    lines = [
        f"--trial {trial.number} --fold {fold} --network {network}"
        for trial in part.unfinished_trials(experiment)
        for network, fold in part.untrained_networks(experiment, trial)
    ]
    return "\n".join([f"Networks still to train: {len(lines)}", *lines])


def _predict(arguments: Namespace) -> str:
    from adflow.models.folder import BUNDLED
    from adflow.models.predict import check_table, predict_dataset, summarise

    models = arguments.model or [BUNDLED]
    check_table(arguments.out_tsv, arguments.derivatives, models)
    rows = predict_dataset(
        arguments.derivatives,
        models,
        labels=arguments.labels,
        device=arguments.device,
        saliency=arguments.saliency,
        network_code=arguments.network_code,
        private_dir=arguments.private_dir,
    )
    return f"{summarise(rows)} Written to {write_tsv(arguments.out_tsv, rows)}."


def _evaluate(arguments: Namespace) -> str:
    from adflow.evaluation.evaluate import Options, evaluate
    from adflow.evaluation.headline import summary
    from adflow.reports.evaluation.page import write_evaluation_page

    options = Options(
        labels=arguments.labels,
        changes=_cohort_changes(arguments),
        by=arguments.by,
        describe=arguments.describe,
        saliency=arguments.saliency,
        device=arguments.device,
        network_code=arguments.network_code,
    )
    results = evaluate(arguments.derivatives, arguments.out_dir, arguments.model, options)
    return f"{summary(results)}\n\nTables and figures: {write_evaluation_page(results)}"


def _compare(arguments: Namespace) -> str:
    from adflow.evaluation.compare import compare, format_tables, write_comparison

    tables = compare(*arguments.evaluations)
    if arguments.out_dir:
        write_comparison(tables, arguments.out_dir)
    return format_tables(tables)


def _paper(arguments: Namespace) -> str:
    from adflow.reports.evaluation.papers import write_paper

    first, second = arguments.evaluations
    page = write_paper(arguments.paper, first, second, arguments.out_dir)
    return f"The paper's tables and figures are in {page}, and as files beside it."


def _norms(arguments: Namespace) -> str:
    from adflow.stats.norms.controls import study_norms
    from adflow.stats.norms.file import OWN_CONTROLS, write_norms

    file = arguments.norms_json
    if arguments.select and file.resolve().is_relative_to(arguments.derivatives.resolve()):
        raise DatasetError(
            "Name a NORMS_JSON outside DERIVATIVES: together, the two reveal who the controls are."
        )
    norms = study_norms(
        arguments.derivatives, arguments.labels, name=file.stem, select=arguments.select, site=arguments.site
    )
    write_norms(file, norms)
    return f"Fitted on {norms.description} To use the norms, give adflow --norms {file}\n{OWN_CONTROLS}"


def _info(arguments: Namespace) -> str:
    from adflow.models.card import describe

    return describe(arguments.name)


def _cohort_changes(arguments: Namespace) -> dict[str, Any]:
    """The recipe's settings that the cohort options replace."""
    changes = {
        "label_column": arguments.target or arguments.label_column,
        "regress": True if arguments.target else None,
        "conversion": arguments.conversion,
        "within_months": arguments.within,
        "select": arguments.select,
        "merge": dict(arguments.merge) or None,
        "match_years": arguments.match_years,
        "scans": "all" if arguments.all_scans else None,
    }
    return {f"cohort.{key}": value for key, value in changes.items() if value is not None}
