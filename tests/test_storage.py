import datetime as dt
import io
import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

import kfin
from kfin import storage


@storage.storable(omit=("pricer",))
@dataclass(frozen=True)
class Own:
    state: object
    pricer: object = None

    @cached_property
    def derived(self):
        return lambda: self.state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.kfin"


def round_trip(value, path):
    kfin.save(value, path)
    return kfin.load(path)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    contents = json.loads(members["model.json"])
    change(contents, members)
    members["model.json"] = json.dumps(contents)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**80, 0.1 + 0.2, -0.0, "é$", float("inf"), float("nan")],
        {1: "a", "1": ("b", ["array", "x"]), (2, None): {3}},
        (np.float32(0.1), np.float64(0.1), np.int8(3), np.bool_(True), np.str_("a")),
        [dt.date(2020, 1, 2), pd.Timestamp("2020-11-01 06:30Z").tz_convert("America/New_York")],
        [pd.Timestamp("2020-01-01 09:00+02:00"), pd.Timedelta(days=2), pd.NaT, pd.NA],
        np.array([[1, "a"], [None, (2, 3)]], dtype=object),
        np.array(["calm", "rally"]),
        np.empty((0, 3), np.float32),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_keep_their_types(value, path):
    assert repr(round_trip(value, path)) == repr(value)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="row"),
        pd.Index(["A", "=B", "1"]),
        pd.Index(["A", "B", "C"], dtype=object),
        pd.Index([1, "1", None]),
        pd.Index([(1, 2), (1, 3), (2, 2)], tupleize_cols=False),
        pd.bdate_range("2020-01-03", periods=3, name="date"),
        pd.date_range("2020-03-07", periods=3, tz="America/New_York", unit="s"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.CategoricalIndex(["b", "a", "b"], categories=["c", "b", "a"], ordered=True),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["x", None]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_pandas_objects_keep_their_labels(index, path):
    square = pd.DataFrame(np.eye(3), index, index)
    columns = {"x": [1.5, np.nan, 2], "n": pd.array([1, None, 3]), "s": ["a", None, "c"]}
    mixed = pd.DataFrame(columns, index)
    loaded = round_trip([square, mixed, mixed["s"]], path)
    pd.testing.assert_frame_equal(loaded[0], square, check_index_type=True, check_exact=True)
    pd.testing.assert_frame_equal(loaded[1], mixed, check_exact=True)
    pd.testing.assert_series_equal(loaded[2], mixed["s"])


def test_arrays_keep_their_layout_and_can_be_written(path):
    loaded = round_trip(np.asfortranarray(np.arange(6.0).reshape(2, 3)), path)
    assert loaded.flags.f_contiguous and loaded.flags.writeable


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_shared_generator_stays_shared_and_goes_on(bits, path):
    rng = np.random.Generator(bits(3))
    rng.random(5), rng.spawn(2)
    first, second = round_trip([Own(rng), Own(rng)], path)
    assert first.state is second.state
    assert first.state.random() == rng.random()
    assert first.state.spawn(1)[0].random() == rng.spawn(1)[0].random()


def test_omitted_attributes_are_handed_back_and_caches_are_dropped(path):
    model = Own(Own(1, pricer=len), pricer=len)
    assert model.derived() is model.state
    assert round_trip(model, path) == Own(Own(1))
    assert kfin.load(path, pricer=max) == Own(Own(1, max), max)
    with pytest.raises(ValueError, match="takes no prizer.*pricer"):
        kfin.load(path, prizer=max)


class Unmarked(Own):
    pass


@pytest.mark.parametrize("value", [len, Unmarked(1), np.ma.masked_array([1.0], [True])], ids=type)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(value, path):
    kfin.save("old", path)
    with pytest.raises(ValueError, match=r"Cannot save model\.state"):
        kfin.save(Own([value]), path)
    assert kfin.load(path) == "old"


def test_a_time_zone_with_no_name_is_refused_on_saving(path):
    with pytest.raises(ValueError, match="time zone"):
        kfin.save(pd.Timestamp("2020", tz=dt.timezone(dt.timedelta(hours=1), "Desk")), path)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(*args, **options):
        raise OSError("No space left on device")

    kfin.save("old", path)
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        kfin.save(np.ones(3), path)
    assert kfin.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_no_truncation_or_flipped_byte_gives_a_wrong_model(path):
    kfin.save({"weights": np.arange(4.0), "name": "a"}, path)
    whole = path.read_bytes()
    refused = 0
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]
        for damaged in (whole[:position], flipped):
            path.write_bytes(damaged)
            try:
                loaded = kfin.load(path)
            except ValueError as error:
                assert "model.kfin is damaged" in str(error)
                refused += 1
            else:  # the byte was one that zip ignores, such as a date
                assert loaded["name"] == "a" and loaded["weights"].tolist() == [0, 1, 2, 3]
    assert refused > 1.5 * len(whole)


def test_a_newer_format_is_refused(path):
    kfin.save(1, path)
    rewrite(path, lambda contents, _: contents.update(version=storage.FORMAT_VERSION + 1))
    with pytest.raises(ValueError, match="newer kfin.*Upgrade"):
        kfin.load(path)


def test_a_pickled_array_is_refused(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([None]), allow_pickle=True)
    kfin.save(np.ones(1), path)
    rewrite(path, lambda _, members: members.update({"arrays/0.npy": pickled.getvalue()}))
    with pytest.raises(ValueError, match="damaged"):
        kfin.load(path)


@pytest.mark.parametrize(
    ("name", "message"), [("colorsys.Model", "import or define"), ("Unheard", "does not have")]
)
def test_only_storable_classes_are_built_and_no_other_code_is_imported(name, message, path):
    kfin.save(1, path)
    rewrite(path, lambda contents, _: contents.update(model=["object", name, "this", {}]))
    with pytest.raises(ValueError, match=message):
        kfin.load(path)
    assert "this" not in sys.modules


def test_a_class_that_has_moved_is_still_found(path):
    kfin.save(kfin.KernelGenerator(), path)
    rewrite(path, lambda contents, _: contents["model"][2].__setitem__(2, "kfin.rkhs.former_home"))
    code = f"import kfin; assert type(kfin.load({str(path)!r})) is kfin.KernelGenerator"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_equal_models_give_equal_bytes(path):
    contents = []
    for _ in range(2):
        kfin.save(Own(np.arange(3)), path)
        contents.append(path.read_bytes())
    assert contents[0] == contents[1]


def test_an_array_that_declares_more_than_it_holds_is_refused_before_allocating(path):
    header = io.BytesIO()
    huge = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(header, huge)
    kfin.save(np.ones(1), path)
    rewrite(path, lambda _, members: members.update({"arrays/0.npy": header.getvalue() + bytes(8)}))
    with pytest.raises(ValueError, match="damaged"):
        kfin.load(path)


def test_the_next_save_removes_what_a_killed_one_left_but_not_a_live_one(path):
    code = f"""
import os
from kfin.storage import atomic_write
with atomic_write({str(path)!r}):
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert list(path.parent.glob(".*.partial"))
    with storage.atomic_write(path) as live:
        kfin.save("other", path.with_name("other.kfin"))
        live.write(b"whole")
    assert path.read_bytes() == b"whole"
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.kfin", "other.kfin"]


def test_a_users_objects_may_refer_to_one_another(path):
    model = Own([])
    model.state.append(model)
    loaded = round_trip(model, path)
    assert loaded.state[0] is loaded


def test_a_users_class_opens_from_format_1(path):
    kfin.save(Own({"scale": 2.0}), path)  # such a class is written alike in both formats
    rewrite(path, lambda contents, _: contents.update(version=1))
    assert kfin.load(path) == Own({"scale": 2.0})
