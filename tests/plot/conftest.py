import pytest


@pytest.fixture(autouse=True)
def draw_and_close_every_figure():
    plt = pytest.importorskip("matplotlib.pyplot")
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")
