import warnings

import pytest

from tracecap.datasets.sources import ReadOptions, open_traces
from tracecap.errors import TracecapWarning


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="capture.dat"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    """The channels to analyse in a file, or in some content. Warnings collect in `read.warned`."""

    def traces(content, **options):
        path = save(content) if isinstance(content, str | bytes) else content
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TracecapWarning)
            found = open_traces(path, ReadOptions(**options))
        traces.warned = "\n".join(str(each.message) for each in caught)
        return [trace for trace in found if not trace.meta.auxiliary]

    return traces
