import pytest

from adflow.models.architectures import IMAGENET_SHA256
from adflow.models.folder import BUNDLED, read_model, resolve_model
from adflow.models.methods import training_paragraph
from adflow.models.recipe import NetworkSpec

OTHER = "0" * 64


@pytest.mark.parametrize(
    ("code", "weights", "is_imagenet"),
    [(None, IMAGENET_SHA256, True), (None, OTHER, False), (None, None, True), (OTHER, None, False)],
)
def test_imagenet_is_named_only_for_its_own_weights(code, weights, is_imagenet):
    """Models up to 0.3.0 record no digest of the weights."""
    names = ("own",) if code else ("inception_v4",)
    network = NetworkSpec(architectures=names, pretrained=True, code_sha256=code, weights_sha256=weights)
    info = read_model(resolve_model(BUNDLED))
    info = info.model_copy(update={"recipe": info.recipe.model_copy(update={"network": network})})
    assert ("ImageNet" in training_paragraph(info)) == is_imagenet
