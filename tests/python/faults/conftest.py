import pytest


@pytest.fixture
def seeds(pytestconfig):
    return pytestconfig.rootpath / "tests" / "fuzz" / "seeds"
