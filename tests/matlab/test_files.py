"""Finding networks in a file, whatever else it holds."""

import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from scipy import sparse

from shallows import BackendError

matio = pytest.importorskip("matio")
h5py = pytest.importorskip("h5py")
matlab = pytest.importorskip("shallows.matlab", exc_type=ImportError)

pytestmark = pytest.mark.once

each_format = pytest.mark.parametrize("mat", ["v5", "v7", "v7.3"])


@pytest.mark.parametrize("version", [7, 8, 9, None])
def test_networks_at_any_depth_are_named_as_in_matlab(configure, save, version):
    nets = [configure(hidden=[units]) for units in range(1, 8)]
    path = save(
        version,
        net=np.eye(2),
        best=nets[0],
        results={"Network": nets[1], "TrainingResults": {"epoch": 3}},
        runs=({"net": nets[2]}, {"net": None}, {"net": nets[3]}),
        grid=np.array([["a", nets[4]], [nets[5], None]], dtype=object),
        deep=[{"folds": [1, nets[6]]}],
    )
    units = {name: matlab.load(path, name).sizes[1] for name in matlab.list_networks(path)}
    names = ["best", "results.Network", "runs(1).net", "runs(3).net", "grid{1,2}", "grid{2,1}"]
    assert units == dict(zip([*names, "deep{1}.folds{2}"], range(1, 8), strict=True))


@each_format
def test_array_of_bare_structs_and_matrix_of_cells(configure, save, mat):
    grid = np.array([[1, 2, configure()], [3, 4, 5]], dtype=object)
    path = save(mat=mat, grid=grid, nets=(configure(hidden=[2]), configure(hidden=[5])))
    assert matlab.list_networks(path) == ["grid{1,3}", "nets(1)", "nets(2)"]
    assert matlab.load(path, "nets(2)").sizes[1] == 5


def test_network_inside_objects_that_hold_each_other(configure, save):
    path = save(net=configure())
    owner = matio.utils.MatlabOpaque(matio.load_from_mat(path), "Controller")
    owner.properties["view"] = matio.utils.MatlabOpaque({"owner": owner}, "View")
    assert matlab.list_networks(save(app=owner)) == ["app.net"]


def test_copy_inside_a_function_handle_is_not_a_second_network(configure, save):
    stored = configure()
    closure = matio.load_from_mat(save(f={"workspace": {"net": stored}}))["f"]
    path = save(net=stored, f=matio.utils.MatlabFunction(closure))
    assert matlab.list_networks(path) == ["net"]


def test_copy_inside_an_apps_window_is_not_a_second_network(configure, save):
    record = {"trainParam": {"showWindow": {"PlotData": {"Net": configure()}}}}
    path = save(results={"Network": configure(), "TrainingResults": record})
    assert matlab.list_networks(path) == ["results.Network"]


def test_several_networks_need_a_name(configure, save):
    path = save(a=configure(), b={"Network": configure()})
    with pytest.raises(ValueError, match=r"several networks.*\['a', 'b.Network'\]"):
        matlab.load(path)
    with pytest.raises(ValueError, match=r"no network called 'b'.*\['a', 'b.Network'\]"):
        matlab.load(path, "b")


@each_format
def test_file_without_a_network(save, mat):
    path = save(mat=mat, net={"IW": [1], "LW": [2], "b": [3]}, x=np.eye(3))
    assert matlab.list_networks(path) == []
    with pytest.raises(ValueError, match=r"no shallow network. Its variables are \['net', 'x'\]"):
        matlab.load(path)


def test_variables_that_mat_io_cannot_convert_are_passed_over_in_silence(configure, save):
    path = save(net=configure(), when=matio.utils.MatlabOpaque({"odd": np.eye(2)}, "duration"))
    with pytest.warns(UserWarning, match="duration"):
        matio.load_from_mat(path)
    assert matlab.load(path).sizes == (4, 3, 4)


def test_variable_that_cannot_be_decoded_spoils_only_itself(configure, save):
    path = save(mat="v7.3", figure=np.eye(2), broken=configure(), net=configure())
    with h5py.File(path, "r+") as file:
        file["figure"].attrs["MATLAB_class"] = np.bytes_("mystery")
        file["broken/IW"].attrs["MATLAB_class"] = np.bytes_("mystery")
    assert matlab.list_networks(path) == ["broken", "net"]
    assert matlab.load(path, "net").sizes == (4, 3, 4)
    with pytest.raises(ValueError, match="could not be decoded"):
        matlab.load(path, "broken")
    with pytest.raises(ValueError, match=r"no network called 'figure'.*could not be decoded"):
        matlab.load(path, "figure")


@each_format
@pytest.mark.parametrize("version", [8, 9])
def test_file_that_was_cut_short(configure, save, mat, version):
    path = save(version, mat, net=configure())
    whole = path.read_bytes()
    for size in 0, 3, 100, 140, len(whole) // 2, len(whole) - 40:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged or cut short"):
            matlab.load(path)


@pytest.mark.parametrize("content", [b"1,2,3\n" * 50, b"PK\3\4" * 50, b"\0\0\0\0" + b"\x7f" * 200])
def test_file_of_another_kind(tmp_path, content):
    (path := tmp_path / "net.mat").write_bytes(content)
    with pytest.raises(ValueError, match="not a MAT file"):
        matlab.list_networks(path)


def assert_refused_with_little_memory(path):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"damaged.*claim 14\d,\d+,\d+ elements"):
            matlab.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("place", ["variable", "field", "property"])
@pytest.mark.parametrize("dtype", [object, [("a", object)], "no fields"])
def test_array_that_claims_more_than_the_file_holds(save, dtype, place, compressed):
    if dtype == "no fields":
        array = matio.utils.matclass.EmptyMatStruct(np.empty((3, 7), object))
    else:
        array = np.zeros((3, 7), dtype)
    holder = {"field": {"a": array}, "property": matio.utils.MatlabOpaque({"a": array}, "Holder")}
    path = save(mat="v5", a=holder.get(place, array))
    assert matlab.list_networks(path) == []
    content = path.read_bytes().replace(struct.pack("2i", 3, 7), struct.pack("2i", 12_000, 12_000))
    if compressed:
        body = zlib.compress(content[128:])
        content = content[:128] + struct.pack("2I", 15, len(body)) + body
    path.write_bytes(content)
    assert_refused_with_little_memory(path)


@pytest.mark.parametrize("marked_empty", [False, True])
def test_cell_that_claims_more_than_a_version_7_3_file_holds(save, marked_empty):
    with h5py.File(path := save(mat="v7.3", a=1), "r+") as file:
        if marked_empty:
            file["cell"] = np.array([12_000, 12_000], np.uint64)
        else:
            file.create_dataset("cell", (12_000, 12_000), h5py.ref_dtype)
        file["cell"].attrs.update(MATLAB_class=np.bytes_("cell"), MATLAB_empty=int(marked_empty))
    assert_refused_with_little_memory(path)


@each_format
def test_large_sparse_or_compressible_variables_are_no_damage(configure, save, mat):
    big = {"zeros": np.zeros((600, 600), np.uint8), "eye": sparse.eye_array(12_000, format="csc")}
    assert matlab.list_networks(save(mat=mat, net=configure(), **big)) == ["net"]


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        matlab.load(tmp_path / "net.mat")


def test_backend_is_the_one_asked_for(configure, save):
    path = str(save(net=configure()))
    assert matlab.load(path, backend="numpy").backend.name == "numpy"
    with pytest.raises(BackendError):
        matlab.load(path, backend="abacus")


def test_without_mat_io_the_error_names_the_extra():
    program = "import sys; sys.modules['matio'] = None; import shallows.matlab"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: shallows.matlab needs mat-io. Install the extra 'matlab'" in result.stderr
