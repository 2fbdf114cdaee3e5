"""Training an experiment: every trial, fold and network of a recipe, or the part given to one job."""

import logging
import shutil
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from adflow.cohort.columns import column_key
from adflow.cohort.conditions import Condition
from adflow.cohort.confounds import confound_warning
from adflow.cohort.conversion import Outcome
from adflow.errors import DatasetError, ModelError
from adflow.files import atomic, file_digest, write_json
from adflow.imaging.devices import resolve_device
from adflow.models.architectures import IMAGENET_SHA256
from adflow.models.folder import (
    bids_label,
    check_engine,
    read_model,
    resolve_model,
    weights_name,
)
from adflow.models.inputs import covariate_values
from adflow.models.network import Network, build_network, load_own_weights, load_weights
from adflow.models.recipe import OWN_NETWORK, Recipe, change_recipe
from adflow.models.source import Source
from adflow.models.trained import load_model
from adflow.study.selection import first_scans
from adflow.training.assemble import assemble_model
from adflow.training.baselines import is_the_label
from adflow.training.cache import Example, cache_cohort
from adflow.training.cohort import Cohort, build_cohort
from adflow.training.experiment import Experiment, Start
from adflow.training.splits import Trial, check_classes, fitted_to_groups, split_trial
from adflow.training.trainer import Run, Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """Which part of an experiment one process trains, and with what. Empty collections mean all."""

    trials: Collection[int] = ()
    folds: Collection[int] = ()
    networks: Collection[str] = ()
    device: str = "auto"
    cache_dir: Path | None = None
    weights: Path | None = None
    """A local copy of the architecture's pretrained weights, or those of the user's own network."""

    def unfinished_trials(self, experiment: Experiment) -> list[Trial]:
        own = [trial for trial in experiment.trials if not self.trials or trial.number in self.trials]
        return [trial for trial in own if not experiment.is_complete(trial)]

    def untrained_networks(self, experiment: Experiment, trial: Trial) -> Iterator[tuple[str, int]]:
        """Each one's architecture and fold. They are looked for one by one, as other jobs may train some."""
        for architecture, fold in experiment.networks():
            has_fold = not self.folds or fold in self.folds
            has_network = not self.networks or architecture in self.networks
            if has_fold and has_network and not experiment.is_trained(trial, architecture, fold):
                yield architecture, fold


def plan_experiment(
    derivatives: Path,
    model_dir: Path,
    recipe: Recipe,
    *,
    labels: Path | None = None,
    name: str | None = None,
    start_from: str | None = None,
    fixed_classes: bool = False,
    network_code: Path | None = None,
    weights: Path | None = None,
) -> Experiment:
    """Choose the cohort and split it. Nothing is written.

    ``network_code`` replaces the recipe's networks with the user's own, which may start from ``weights``.
    """
    source, folder = Source.open(derivatives), model_dir.resolve()
    source.check_outside(folder, "the splits beside a model")
    if network_code:
        recipe = _with_own_network(recipe, network_code, weights)
    recipe = _with_starting_weights(recipe, start_from, weights)
    if recipe.cohort.conversion and not fixed_classes:
        recipe, fixed_classes = change_recipe(recipe, {"cohort.classes": tuple(map(str, Outcome))}), True
    cohort = build_cohort(source, labels, recipe, fixed_classes=fixed_classes)
    if absent := sorted(set(cohort.classes) - {member.label for member in cohort.members}):
        raise DatasetError(f"Nobody in the cohort has the class {absent[0]}.")
    if len({bids_label(label) for label in cohort.classes}) < len(cohort.classes):
        raise ModelError("Class names must differ in their letters or digits. Rename them with --merge.")
    for rule in recipe.training.emphasize:
        if not cohort.anyone_meets(rule):
            log.warning("training.emphasize: no scan meets '%s', so that rule is left out.", rule)
    if cohort.other_ages:
        log.info(
            "%d healthy people of other ages help to fit the adjustment for age.", len(cohort.other_ages)
        )
    recipe = change_recipe(
        recipe, {"cohort.classes": cohort.classes, "input.covariates": _covariates(recipe, cohort)}
    )
    start = _start(start_from, recipe, source, network_code) if start_from else None
    if start and (credit := start.info.recipe.acknowledgement) not in recipe.acknowledgement:
        recipe = change_recipe(recipe, {"acknowledgement": f"{recipe.acknowledgement} {credit}".strip()})
    if found := cohort.confounds(recipe.cohort.label_column):
        log.warning(confound_warning(found, "the class" if cohort.classes else "the target"))
    if start:
        source.warn_of_overlap(start.info, (member.scan for member in cohort.members))
    seen = {m.person for m in cohort.members if start and source.in_training(start.info, m.scan) == "yes"}
    recipe, trials = _split(recipe, cohort, seen)
    return Experiment(folder, name or folder.name, source, recipe, cohort, trials, start, network_code)


def train_experiment(experiment: Experiment, part: Part) -> list[Path]:
    """Train what is left of the job's part, and return the models that are complete.

    The job that finishes a trial's last network also calibrates the trial and writes its card.
    """
    _check_part(experiment, part)
    experiment.check_folder()
    todo = part.unfinished_trials(experiment)
    if todo:
        _check_networks(experiment, part)
        cache = part.cache_dir or experiment.private / "cache"
        examples = cache_cohort(experiment.source, experiment.cohort, experiment.recipe.input, cache)
        experiment.begin()
    for trial in todo:
        for architecture, fold in part.untrained_networks(experiment, trial):
            _train_network(experiment, part, examples, trial, architecture, fold)
        if all(experiment.is_trained(trial, *network) for network in experiment.networks()):
            try:
                assemble_model(experiment, trial, examples, part.device)
            except FileNotFoundError:
                # A quicker job deletes the records once it has completed the trial.
                if not experiment.is_complete(trial):
                    raise
    complete = [trial for trial in experiment.trials if experiment.is_complete(trial)]
    for trial in complete:
        read_model(experiment.model_folder(trial))
        experiment.tidy(trial)
    # A job that was given only a part leaves the cache, which other jobs may be reading.
    if not (part.trials or part.folds or part.networks):
        shutil.rmtree(experiment.private / "cache", ignore_errors=True)
    return [experiment.model_folder(trial) for trial in complete]


def emphasized(examples: Sequence[Example], recipe: Recipe) -> list[Example]:
    """The examples, and again those that meet each of the recipe's ``emphasize`` conditions."""
    rules = map(Condition.parse, recipe.training.emphasize)
    return [
        *examples,
        *(e for rule in rules for e in examples if rule.holds(e.member.cells.get(rule.column))),
    ]


def _with_own_network(recipe: Recipe, code: Path, weights: Path | None) -> Recipe:
    own = {
        "architectures": [OWN_NETWORK],
        "pretrained": weights is not None,
        "code_sha256": file_digest(code),
    }
    changes = {f"network.{name}": value for name, value in own.items()}
    return change_recipe(recipe, changes | {"description": f"The network that {code.name} defines."})


def _with_starting_weights(recipe: Recipe, start_from: str | None, weights: Path | None) -> Recipe:
    if start_from:
        # A trained model keeps its kind of maps, its sharpness and the weights that it began from.
        begun = read_model(resolve_model(start_from)).recipe
        kept = {"input.modulated": begun.input.modulated, "input.sharpness": begun.input.sharpness}
        kept |= {f"network.{name}": getattr(begun.network, name) for name in ("pretrained", "weights_sha256")}
        return change_recipe(recipe, kept)
    if recipe.network.pretrained:
        digest = file_digest(weights) if weights else IMAGENET_SHA256
        return change_recipe(recipe, {"network.weights_sha256": digest})
    return recipe


def _covariates(recipe: Recipe, cohort: Cohort) -> Sequence[str]:
    """The recipe's covariates, without one that is the label itself."""
    column, targets, kept = column_key(recipe.cohort.label_column), cohort.targets(cohort.members), []
    for name in recipe.input.covariates:
        values = np.array([covariate_values([name], m.age, m.sex)[0] for m in cohort.members], float)
        if is_the_label(name, values, column, targets):
            log.warning("The network is not given the %s, as that is what it must predict.", name)
        else:
            kept.append(name)
    return kept


def _split(recipe: Recipe, cohort: Cohort, seen: Collection[str]) -> tuple[Recipe, list[Trial]]:
    """The trials, and the recipe with the split that the cohort's groups allow."""
    strata, spec, groups = cohort.strata(), recipe.split, None
    if column := spec.group_by:
        groups = {member.person: str(member.cells[column_key(column)]) for member in cohort.members}
        count = len(set(groups.values()) - {groups[person] for person in seen})
        if (spec := fitted_to_groups(spec, count)) != recipe.split:
            log.info("With %d values of %s: trials %d, folds %d.", count, column, spec.trials, spec.folds)
    trials = [split_trial(strata, spec, recipe.seed, n + 1, seen, groups) for n in range(spec.trials)]
    if column and cohort.classes:
        for trial in trials:
            check_classes(trial, strata, column)
    return recipe.model_copy(update={"split": spec}), trials


def _start(name: str, recipe: Recipe, source: Source, code: Path | None) -> Start:
    folder = resolve_model(name)
    info = load_model(folder, code=code).info
    check_engine(info, source.engine)
    same_networks = set(recipe.network.architectures) <= set(info.recipe.network.architectures)
    if info.recipe.input != recipe.input or not same_networks:
        raise ModelError(
            f"Training cannot start from '{info.name}': its input or networks are not the recipe's. "
            "Give the --recipe and --set options that it was trained with."
        )
    return Start(folder, info)


def _check_part(experiment: Experiment, part: Part) -> None:
    resolve_device(part.device)
    split, architectures = experiment.recipe.split, experiment.recipe.network.architectures
    for option, asked, known in (
        ("trial", part.trials, range(1, split.trials + 1)),
        ("fold", part.folds, range(1, split.folds + split.inner_folds + 1)),
        ("network", part.networks, architectures),
    ):
        if unknown := [item for item in asked if item not in known]:
            raise ModelError(f"The recipe has no {option} {unknown[0]}, only {', '.join(map(str, known))}.")
    if part.weights and (experiment.start or not experiment.recipe.network.pretrained):
        raise ModelError(
            "--weights is for a recipe that starts from pretrained weights, without --start-from."
        )


def _check_networks(experiment: Experiment, part: Part) -> None:
    """Fail on a grid that is too small, or on weights that cannot be had, before anything is written."""
    for architecture in part.networks or experiment.recipe.network.architectures:
        _initial_network(experiment, part, architecture, 1)


def _initial_network(experiment: Experiment, part: Part, architecture: str, fold: int) -> Network:
    network = build_network(architecture, experiment.recipe, len(experiment.cohort.classes), experiment.code)
    if start := experiment.start:
        file = start.folder / weights_name(architecture, (fold - 1) % start.info.recipe.split.folds + 1)
        load_weights(network, file, except_for=() if _same_outputs(experiment) else ("head", "target_scale"))
    elif experiment.code and part.weights:
        load_own_weights(network, part.weights)
    elif experiment.recipe.network.pretrained:
        network.load_pretrained(part.weights)
    return network


def _same_outputs(experiment: Experiment) -> bool:
    """Whether the experiment starts from a model that has its classes or target."""
    outputs = experiment.cohort.classes or (experiment.recipe.cohort.label_column,)
    return experiment.start is not None and experiment.start.info.outputs == outputs


def _train_network(
    experiment: Experiment,
    part: Part,
    examples: Sequence[Example],
    trial: Trial,
    architecture: str,
    fold: int,
) -> None:
    split, record = (trial.folds + trial.inner)[fold - 1], experiment.record(trial, architecture, fold)
    first = {member.scan for member in first_scans(experiment.cohort.members)}
    run = Run(
        name=f"{architecture}, trial {trial.number}, fold {fold}",
        train=emphasized([e for e in examples if e.member.person in split.train], experiment.recipe),
        validation=[e for e in examples if e.member.person in split.validation and e.member.scan in first],
        seed=zlib.crc32(f"{experiment.recipe.seed} {trial.number} {architecture} {fold}".encode()),
        checkpoint=record.with_suffix(".checkpoint"),
    )
    torch.manual_seed(run.seed)
    network = _initial_network(experiment, part, architecture, fold)
    if not (experiment.start or experiment.recipe.network.weights_sha256):
        network.adapt(example.read().unpack() for example in run.train)
    if network.regresses and not _same_outputs(experiment):
        targets = [example.target for example in run.train]
        network.target_scale = torch.tensor([np.mean(targets), np.std(targets) or 1], dtype=torch.float32)
    trainer = Trainer(network, experiment.recipe, torch.device(resolve_device(part.device)))
    try:
        history = trainer.fit(run)
    except torch.cuda.OutOfMemoryError:
        advice = "Train in a new folder" if network.normalises_batches else "Resume"
        raise ModelError(
            f"{run.name} ran out of GPU memory. {advice} with a lower --set training.micro_batch "
            f"than {experiment.recipe.training.micro_batch}."
        ) from None
    scores = trainer.predict(run.validation)
    if not torch.tensor(scores).isfinite().all():
        raise ModelError(f"{run.name} diverged in its last step. Lower training.learning_rate.")
    experiment.check_same_experiment()
    if not experiment.is_inner(fold):
        weights = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in network.state_dict().items()
        }
        with atomic(experiment.model_folder(trial) / weights_name(architecture, fold)) as partial:
            partial.write_bytes(save(weights))
    validation = {item.member.scan.name: p for item, p in zip(run.validation, scores.tolist(), strict=True)}
    write_json(record, {"history": history, "validation": validation})
    run.checkpoint.unlink(missing_ok=True)
