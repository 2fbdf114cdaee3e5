import pytest

from tests.learning.synthetic import make_dataset


@pytest.fixture
def clinic(tmp_path):
    return make_dataset(tmp_path / "clinic")
