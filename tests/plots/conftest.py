import pytest

from covastats.plots.canvas import AutoSizedFigure


@pytest.fixture
def ax():
    return AutoSizedFigure().ax
