"""An OpenCV that would interpolate less exactly is refused."""

import runpy

import cv2
import pytest

from adflow.errors import AdflowError
from adflow.imaging import opencv


def test_version_4_is_refused_with_the_command_that_replaces_it(monkeypatch):
    monkeypatch.setattr(cv2, "__version__", "4.14.0")
    with pytest.raises(AdflowError, match=r"version 4\.14\.0.*pip install .*opencv-python-headless>=5"):
        runpy.run_path(opencv.__file__)


@pytest.mark.parametrize("version", ["5.0.0", "5.1.0-dev", "10.0.0"])
def test_later_versions_are_accepted(monkeypatch, version):
    monkeypatch.setattr(cv2, "__version__", version)
    assert "interpolate" in runpy.run_path(opencv.__file__)
