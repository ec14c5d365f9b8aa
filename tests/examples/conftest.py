import shutil

import pytest

from gpudbg.files import cache_folder
from tests import machine


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "cpu":
        machine.tool("gdb")
        machine.tool("g++")
    return request.param


@pytest.fixture
def copy_of(request):
    """Copies an example and replaces text in it. The path is the same in every run, so builds stay in the cache."""

    def copy(example, *edits):
        folder = cache_folder() / "examples" / "".join(c if c.isalnum() else "_" for c in request.node.name)
        shutil.copytree(machine.EXAMPLES / example, folder, dirs_exist_ok=True)
        for name, old, new in edits:
            text = (folder / name).read_text()
            assert text.count(old) == 1
            (folder / name).write_text(text.replace(old, new))
        return folder

    return copy
