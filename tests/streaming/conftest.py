"""The model that the streaming tests share."""

import pytest
from helpers.simulated_subjects import train_model


@pytest.fixture(scope="session")
def model():
    return train_model()
