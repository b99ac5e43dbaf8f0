"""The static map of an allocation."""

from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
from matplotlib.colors import to_rgb

from eua_gym import CLOUD, InfeasibleAllocation, Instance
from eua_gym.core.explanation import NO_CAPACITY, NO_COVERAGE
from eua_gym.io import Tables, read_tables, reports
from eua_gym.maps.drawing import LOAD_COLORMAP, REASON_STYLES
from eua_gym.rendering import save_map

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def draw_figure(monkeypatch):
    """Return a function that renders the figure of Tables.save_map and returns it."""
    figures = []
    monkeypatch.setattr(reports, "save_figure", lambda figure, path: figures.append(figure))

    def draw(tables, allocation):
        tables.save_map("unused.png", allocation)
        figures[-1].canvas.draw()
        return figures[-1]

    return draw


def get_color_at(figure, point):
    pixels = np.asarray(figure.canvas.buffer_rgba())
    x, y = figure.axes[0].transData.transform(point)
    return pixels[int(len(pixels) - y), int(x), :3] / 255


def list_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def create_crowded_tables(user_count):
    """Return tables in which only user 0, amid all the others, is too large for the server."""
    positions = np.random.default_rng(0).normal(50, 5, (user_count, 2))
    users = np.column_stack([positions, np.ones(user_count)])
    users[0] = [50, 50, 1e9]
    tables = Tables(np.array([[0, 0, 200, user_count]], float), users, server_ids=["A"])
    allocation = np.zeros(user_count, int)
    allocation[0] = CLOUD
    return tables, allocation


def test_sites_show_their_load_and_state(draw_figure):
    servers = np.array([[0, 0, 50, 10], [200, 0, 50, 10], [400, 0, 50, 10]], float)
    users = np.array([[0, 30, 4], [0, -30, 4], [400, 30, 1], [0, 1e7, 1]])
    is_down = np.array([False, False, True])
    tables = Tables(servers, users, ["A", "B", "C"], is_down=is_down, max_load=0.5)
    figure = draw_figure(tables, [0, CLOUD, CLOUD, CLOUD])
    assert list_legend_labels(figure) == [
        "served: 1",
        "no_coverage: 2 (1 beyond the border)",
        "no_capacity: 1",
        "active sites: 1",
        "idle sites: 1",
        "down sites: 1",
        "coverage",
    ]
    top = figure.axes[0].get_ylim()[1]
    assert top < 1000
    expected_colors = {
        (0, 0): LOAD_COLORMAP(0.4),
        (200, 0): "white",
        (400, 0): "black",
        (0, -30): REASON_STYLES[NO_CAPACITY][0],
        (400, 30): REASON_STYLES[NO_COVERAGE][0],
        (0, top - 1): REASON_STYLES[NO_COVERAGE][0],
    }
    for point, color in expected_colors.items():
        assert get_color_at(figure, point) == pytest.approx(to_rgb(color), abs=0.01), point


@pytest.mark.parametrize("user_count", [400, 5_000, 50_000])
def test_served_users_do_not_hide_an_unserved_user(user_count, draw_figure):
    figure = draw_figure(*create_crowded_tables(user_count))
    expected_color = to_rgb(REASON_STYLES[NO_CAPACITY][0])
    assert get_color_at(figure, (50, 50)) == pytest.approx(expected_color, abs=0.01)


def test_degrees_keep_their_aspect_across_the_antimeridian(draw_figure, tmp_path):
    (tmp_path / "servers.csv").write_text("lon,lat,radius\n179.99,60,500\n-179.99,60,500\n")
    (tmp_path / "users.csv").write_text("lon,lat\n-179.99,60.002\n")
    tables = read_tables(tmp_path / "servers.csv", tmp_path / "users.csv")
    axes = draw_figure(tables, [1]).axes[0]
    width = np.ptp(axes.get_xlim())
    assert width < 0.1
    assert {"179.99°", "180°", "-179.99°"} <= {text.get_text() for text in axes.get_xticklabels()}
    geod = pyproj.Geod(ellps="WGS84")
    width_in_meters = geod.inv(0, 60, width, 60)[2]
    bottom, top = axes.get_ylim()
    height_in_meters = geod.inv(0, bottom, 0, top)[2]
    expected_ratio = height_in_meters / width_in_meters
    assert axes.bbox.height / axes.bbox.width == pytest.approx(expected_ratio, rel=0.01)


def test_site_ids_are_literal_text_and_do_not_overlap(draw_figure, tmp_path):
    site_ids = [r"$\bad{$", "<a>--&", "站\x01", "x" * 500]
    servers = np.tile([0.0, 0, 10, 1], (4, 1))
    tables = Tables(servers, np.array([[0.0, 0, 1]]), site_ids)
    labels = draw_figure(tables, [0]).axes[0].texts
    expected_texts = [*site_ids[:2], "\ufffd\ufffd", "x" * 12 + "…" + "x" * 11]
    assert [label.get_text() for label in labels] == expected_texts
    boxes = [label.get_window_extent() for label in labels]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4
    labels[0].get_figure().savefig(tmp_path / "map.svg")
    ElementTree.parse(tmp_path / "map.svg")


@pytest.mark.parametrize("suffix", ["svg", "pdf"])
def test_vector_files_stay_small(suffix, tmp_path):
    tables, allocation = create_crowded_tables(100_000)
    allocation[::2] = CLOUD
    path = tmp_path / f"map.{suffix}"
    save_map(path, tables.instance(), allocation)
    assert path.stat().st_size < 300_000


@pytest.mark.parametrize(("position", "radius"), [(0, 0), (1e15, 1), (5, 1e15)])
def test_degenerate_geometry_is_drawn(position, radius, draw_figure):
    servers = np.array([[position, position, radius, 1]], float)
    tables = Tables(servers, np.array([[position, position, 2]], float), ["A"])
    figure = draw_figure(tables, [CLOUD])
    expected_color = to_rgb(REASON_STYLES[NO_CAPACITY][0])
    assert get_color_at(figure, (position, position)) == pytest.approx(expected_color, abs=0.01)


def test_an_infeasible_allocation_is_not_drawn(tmp_path):
    with pytest.raises(InfeasibleAllocation):
        save_map(tmp_path / "map.png", Instance([[0, 0, 2]], [[0, 0, 1, 1]]), [0])
    assert not list(tmp_path.iterdir())
