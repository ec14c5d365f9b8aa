import os
import resource

import pytest


@pytest.fixture
def many_open_files():
    """As a training job has. `select` takes no descriptor from 1024 up."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < limits[1] < 2048:
        pytest.skip("this machine allows too few open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, limits[1]))
    descriptors = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
    yield
    for descriptor in descriptors:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
