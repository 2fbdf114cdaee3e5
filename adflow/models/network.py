"""What every architecture provides, and how one is run on a scan."""

import importlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import ClassVar, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from adflow.errors import ModelError
from adflow.imaging.devices import full_precision
from adflow.imaging.grid import MNI_GRID, Grid
from adflow.models.inputs import input_grid, input_shape, with_slice_number
from adflow.models.own_code import failure, own_module
from adflow.models.recipe import OWN_NETWORK, Recipe

_SLICES_AT_ONCE = 8


@dataclass(frozen=True)
class Dimensions:
    shape: tuple[int, ...]
    """One scan's ``(channel, x, y, z)``."""
    covariates: int
    classes: int
    """The number of outputs: 1 for a network that estimates a number."""
    dropout: float = 0.0
    shrinkage_log_odds: float = 0.0
    healthy: int = 0
    most_ill: int = -1
    """The indices of the classes at the two ends of the disease."""
    grid: Grid = MNI_GRID
    """Where the voxels lie in the template."""


class Network(nn.Module):
    """Maps images ``(batch, channel, x, y, z)`` and covariates ``(batch, n)`` to logits ``(batch, class)``.

    A module of :mod:`adflow.models.architectures` defines a subclass named ``Architecture``, which is
    built from :class:`Dimensions` and calls its last layer ``head``.
    """

    slicewise: ClassVar[bool] = False
    """If so, a sample is one coronal slice (y is 1), whose number is an extra, last covariate."""
    bfloat16_on_cpu: ClassVar[bool] = False
    """Whether a CPU may train it in 16 bits. Its 3D convolutions must then be ``layers.Conv3d``."""
    class_weights: Tensor | None = None
    """Set by training, if the recipe balances the classes."""
    target_scale: Tensor
    """Only if it estimates a number: the training people's mean and standard deviation of that."""

    @property
    def regresses(self) -> bool:
        return hasattr(self, "target_scale")

    @property
    def normalises_batches(self) -> bool:
        return any(isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) for m in self.modules())

    def adapt(self, volumes: Iterable[Tensor]) -> None:
        """Set whatever is measured from the training scans rather than learned."""

    def loss(self, images: Tensor, covariates: Tensor, targets: Tensor) -> Tensor:
        """What training minimises, as a mean over the batch."""
        scores = self(images, covariates).float()
        if self.regresses:
            return functional.mse_loss(scores[:, 0], (targets - self.target_scale[0]) / self.target_scale[1])
        return self.weighted_loss(scores.log_softmax(1), targets)

    def weighted_loss(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        """The mean cross-entropy, with :attr:`class_weights`."""
        # PyTorch's own mean divides by the weights' sum, which undoes them in a part that has one class.
        return functional.nll_loss(log_probabilities, targets, self.class_weights, reduction="none").mean()

    def load_pretrained(self, file: Path | None) -> None:
        """Load published weights, from ``file`` if it is given."""
        raise ModelError(f"{type(self).__module__.rpartition('.')[2]} has no pretrained weights.")

    def batches(self, volume: Tensor, covariates: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """One scan as the batches that this network takes."""
        if not self.slicewise:
            yield volume[None], covariates[None]
            return
        slices = volume.shape[2]
        numbered = torch.stack([with_slice_number(covariates, index, slices) for index in range(slices)])
        images = volume.movedim(2, 0).unsqueeze(3)
        yield from zip(images.split(_SLICES_AT_ONCE), numbered.split(_SLICES_AT_ONCE), strict=True)

    @torch.no_grad()
    def probabilities(self, volume: Tensor, covariates: Tensor) -> Tensor:
        """One scan's uncalibrated class probabilities, or its one estimate. Of slices, their mean."""
        with full_precision():
            scores = torch.cat([self(*batch) for batch in self.batches(volume, covariates)])
        if self.regresses:
            return self.target_scale[0] + self.target_scale[1] * scores.mean(0)
        return scores.softmax(1).mean(0)

    def frozen(self) -> Self:
        """End training for good: each batch normalisation is folded into the convolution before it."""
        self.eval()
        for layers in [module for module in self.modules() if isinstance(module, nn.Sequential)]:
            for index, (conv, norm) in enumerate(itertools.pairwise(list(layers))):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    layers[index], layers[index + 1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
        return self.requires_grad_(False)


def build_network(architecture: str, recipe: Recipe, classes: int, code: Path | None = None) -> Network:
    """An untrained network. ``code`` is the user's own file, if the recipe needs one."""
    shape, covariates, spec = input_shape(recipe.input), len(recipe.input.covariates), recipe.network
    order = recipe.cohort.by_severity if len(recipe.cohort.classes) == classes > 0 else (0, -1)
    outputs, grid = 1 if recipe.cohort.regress else classes, input_grid(recipe.input)
    size = Dimensions(
        shape, covariates, outputs, spec.dropout, spec.shrinkage_log_odds, order[0], order[-1], grid
    )
    if architecture == OWN_NETWORK:
        network = _own_network(own_module(spec, code), size)
    else:
        network = importlib.import_module(f"adflow.models.architectures.{architecture}").Architecture(size)
    if recipe.cohort.regress:
        network.register_buffer("target_scale", torch.tensor([0.0, 1.0]))
    return network


def _own_network(module: ModuleType, size: Dimensions) -> Network:
    """The user's network, once it has answered a made-up scan in the right form."""
    architecture, file = getattr(module, "Architecture", None), Path(str(module.__file__))
    if not (isinstance(architecture, type) and issubclass(architecture, Network)):
        raise ModelError(
            f"{file.name} must define Architecture, a subclass of adflow.models.network.Network."
        )
    try:
        network = architecture(size).eval()
        batch = next(network.batches(torch.ones(size.shape), torch.zeros(size.covariates)))
        with torch.no_grad():
            shape, wanted = tuple(network(*batch).shape), (len(batch[0]), size.classes)
    except Exception as error:
        raise failure(error, file) from None
    if shape != wanted:
        raise ModelError(f"The network in {file.name} returns the shape {shape}, and must return {wanted}.")
    return network.train()


def outline_network(architecture: str, recipe: Recipe, classes: int, code: Path | None = None) -> Network:
    """A network whose tensors have their shapes. Unless it is the user's own, they take no memory."""
    with nullcontext() if architecture == OWN_NETWORK else torch.device("meta"):
        return build_network(architecture, recipe, classes, code)


def load_network(
    architecture: str, recipe: Recipe, classes: int, file: Path, code: Path | None = None
) -> Network:
    """A trained network. One of adflow's takes no more memory than the file's size accounts for."""
    network = outline_network(architecture, recipe, classes, code)
    if architecture != OWN_NETWORK:
        outlines = network.state_dict()
        if sum(tensor.nbytes for tensor in outlines.values()) > file.stat().st_size:
            raise ModelError(f"{file.name} is too small for the network and input that its model describes.")
        # Module.to_empty would spend half a second importing SymPy.
        empty = {n: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype) for n, t in outlines.items()}
        network.load_state_dict(empty, assign=True)
    load_weights(network, file)
    return network


def load_own_weights(network: Network, file: Path) -> None:
    """Start from the user's weights. A ``head`` that they lack, or that has another size, starts anew."""
    try:
        weights = load_file(file)
    except SafetensorError:
        raise ModelError(
            f"{file.name} is not a safetensors file. adflow opens no pickle, which could run code. Save the "
            "weights with safetensors.torch.save_file(network.state_dict(), 'weights.safetensors')."
        ) from None
    head = {name: t.shape for name, t in network.state_dict().items() if name.startswith("head.")}
    fits = all(name in weights and weights[name].shape == shape for name, shape in head.items())
    load_weights(network, file, except_for=("target_scale",) if fits else ("target_scale", "head"))


def load_weights(network: Network, file: Path, except_for: Collection[str] = ()) -> None:
    """Fill the network from a safetensors file. The parts named in ``except_for`` stay as they are."""
    try:
        weights = load_file(file)
        if except_for:
            own = network.state_dict()
            weights = {
                name: tensor for name, tensor in weights.items() if name.split(".")[0] not in except_for
            }
            weights |= {name: tensor for name, tensor in own.items() if name.split(".")[0] in except_for}
        network.load_state_dict(weights)
    except (OSError, SafetensorError):
        raise ModelError(f"{file.name} is damaged, or is not a safetensors file.") from None
    except RuntimeError:
        raise ModelError(f"The weights in {file.name} are those of another network or input.") from None
