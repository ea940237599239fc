import pytest

from tracecap.signing.keys import PrivateKey


@pytest.fixture
def key():
    return PrivateKey.generate()


@pytest.fixture
def public(key):
    return key.public_key()
