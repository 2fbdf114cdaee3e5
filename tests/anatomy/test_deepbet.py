import numpy as np
import pytest
import torch

from adflow.anatomy import deepbet
from adflow.anatomy.mask import extract_brain
from adflow.anatomy.pose import find_pose
from adflow.imaging.resample import regrid
from tests.datasets import demo_head


@pytest.mark.parametrize("network", [deepbet.WHOLE_HEAD, deepbet.CLOSE_UP])
def test_our_layers_give_the_published_networks_results(network, monkeypatch):
    monkeypatch.setattr(deepbet, "cpu_has_bfloat16", lambda: False)
    head = demo_head(2)
    volume = regrid(head, head.grid.with_spacing(head.grid.spacing * head.grid.shape / (64, 96, 64))).data
    data = torch.from_numpy(volume).clamp(0, 1000)
    with torch.no_grad():
        expected = deepbet.load_published(network)(
            ((data - data.mean()) / data.std() * 0.226 + 0.449)[None, None]
        )
    assert 0.1 < expected[0, 1].mean() < 0.5
    np.testing.assert_allclose(deepbet.brain_probability(network, volume, "cpu"), expected[0, 1], atol=1e-4)


@pytest.mark.skipif(not deepbet.cpu_has_bfloat16(), reason="this CPU has no bfloat16")
def test_bfloat16_gives_nearly_the_same_mask(monkeypatch):
    head, masks = demo_head(2), []
    pose = find_pose(head)
    for has_bfloat16 in (False, True):
        monkeypatch.setattr(deepbet, "cpu_has_bfloat16", lambda answer=has_bfloat16: answer)
        masks.append(extract_brain(head, pose).pad_to(head.grid).data > 0)
    assert np.count_nonzero(masks[0] != masks[1]) < 0.002 * np.count_nonzero(masks[0])
