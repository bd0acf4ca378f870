import json

import geopandas
import numpy as np
import pytest
import shapely

import graphvigil
from graphvigil import InputError
from graphvigil.files.tables.boundaries import read_boundaries
from graphvigil.stream.settings.tables import TableSettings
from tests.support.running import cli


def squares(crs="EPSG:4326"):
    """Three by three, each a tenth of a degree. The first two have most of the cases."""
    boxes = [shapely.box(x, y, x + 1, y + 1) for y in range(3) for x in range(3)]
    shapes = shapely.transform(boxes, lambda xy: xy / 10 + [9, 50])
    columns = {"id": [f"0{n}" for n in range(9)], "name": "Süd", "count": [30, 30] + [1] * 7}
    return geopandas.GeoDataFrame(columns, geometry=shapes, crs="EPSG:4326").to_crs(crs)


def read(source):
    return read_boundaries(source, TableSettings())


@pytest.mark.parametrize("suffix", [".shp", ".geojson", ".gpkg"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:25832"])
def test_each_format_and_projection_gives_the_same_map(tmp_path, suffix, crs):
    squares(crs).to_file(path := tmp_path / f"areas{suffix}")
    boundaries = read(path)
    assert len(boundaries.adjacent()) == 20  # 8 of them at a point
    assert boundaries.areas.centres()[4] == pytest.approx([9.15, 50.15], abs=1e-5)
    assert boundaries.as_nodes()["name"].at(0) == "Süd"
    printed = cli("scan", "--boundaries", path, "--format=geojson", "--replicates=9").stdout
    (tmp_path / "out.geojson").write_text(printed)
    (cluster,) = geopandas.read_file(tmp_path / "out.geojson").itertuples()
    assert (cluster.cluster, list(cluster.nodes), cluster.observed) == (1, ["00", "01"], 60)
    assert cluster.geometry.bounds == pytest.approx((9, 50, 9.2, 50.1))
    assert cluster.geometry.exterior.is_ccw
    assert graphvigil.scan(boundaries=path, counts=path) == graphvigil.scan(boundaries=squares(crs))


def test_a_radius_is_in_kilometres_whatever_the_projection():
    options = {"boundaries": squares("EPSG:2263"), "replicates": 0}  # in feet, and far from home
    sizes = [
        len(graphvigil.scan(max_radius=r, **options)["clusters"][0]["nodes"]) for r in (7, 7.3)
    ]
    assert sizes == [1, 2]


def test_parts_with_one_id_are_one_area_even_across_the_date_line():
    shapes = [shapely.box(179, 0, 180, 1), shapely.box(-180, 0, -177, 1), shapely.box(0, 0, 1, 1)]
    shapes.append(shapely.Polygon([(1, 0), (2, 1), (2, 0), (1, 1)]))  # It crosses itself.
    areas = read(geopandas.GeoDataFrame({"id": list("aabc")}, geometry=shapes)).areas
    assert areas.centres() == pytest.approx(np.array([[-179, 0.5], [0.5, 0.5], [1.5, 0.5]]))
    assert areas.adjacent().tolist() == [[1, 2]]
    assert [len(rings) for rings in areas.outlines()["outlines"].values()] == [2, 1, 2]


def test_a_features_own_id_serves_but_a_row_number_does_not(tmp_path):
    collection = json.loads(squares()[["geometry"]].to_json(drop_id=True))
    (path := tmp_path / "areas.json").write_text(json.dumps(collection))
    with pytest.raises(InputError, match="--column id=NAME"):
        read(path)
    for number, feature in enumerate(collection["features"]):
        feature["id"] = 100 - number
    path.write_text(json.dumps(collection))
    assert read(path).areas.ids[:2] == ["100", "99"]


def test_points_have_near_neighbours_and_come_back_as_points(tmp_path):
    points = squares("EPSG:25832")
    points.geometry = points.centroid
    points.to_file(path := tmp_path / "points.gpkg")
    printed = json.loads(cli("scan", "--boundaries", path, "--format=geojson").stdout)
    assert printed["features"][0]["geometry"]["type"] == "MultiPoint"


def test_bad_files_are_refused_with_the_cause(tmp_path, caplog):
    for layer in ("east", "west"):
        squares().to_file(tmp_path / "two.gpkg", layer=layer)
    assert len(read(tmp_path / "two.gpkg#west").areas.ids) == 9
    squares().to_file(tmp_path / "alone.shp")
    (tmp_path / "alone.dbf").unlink()
    squares().assign(geometry=[None, *squares().geometry[1:]]).to_file(tmp_path / "gap.geojson")
    assert read(tmp_path / "gap.geojson").areas.ids[0] == "01"
    assert "passed over '00', for lack of a shape" in caplog.text
    for name in ("text.geojson", "areas.csv"):
        (tmp_path / name).write_text("id\na\n")
    causes = {
        "two.gpkg": "name one of the layers east, west",
        "alone.shp": "needs alone.dbf beside it",
        "text.geojson": "cannot read it as boundaries",
        "areas.csv": "must be a shapefile",
        "absent.shp": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
