"""Any file gives the right model or a ModelFileError."""

import json
import pickle
from copy import deepcopy
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import covastats as cs
from covastats.errors import CovastatsError, ModelFileError
from covastats.results.results import fitted_of
from support.data import every_type
from support.documents import forge, saved_text

FILES = Path(__file__).parent / "format1"
NEW = pd.read_csv(FILES / "new.csv")
# Each file as format 1 has it, and saved again in the current format.
NAMES = [
    name + again for name in ("plain", "rich", "leveraged", "fits/separated_ml") for again in ("", " again")
]
SEEDED = settings(max_examples=80, deadline=None, derandomize=True, database=None)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 12)
    | st.sampled_from([10**9, 10**400, "nan", "inf", "OVA", "LCOVA", "Softmax", "cluster", "(a,b,c,d)"])
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["at", "omitted", "array"]), inner)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "model.json"


@cache
def text_of(name):
    source = FILES / f"{name.split()[0]}.json"
    return saved_text(cs.load(source)) if name.endswith(" again") else source.read_text()


@cache
def original(name):
    return json.loads(text_of(name))


def places(value, trail=()):
    """The way to every field, and to the first two entries of every list."""
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    for key in keys:
        yield (*trail, key)
        yield from places(value[key], (*trail, key))


@cache
def fields_of(name):
    return st.sampled_from(list(places(original(name)["model"])))


@st.composite
def damaged(draw):
    name = draw(st.sampled_from(NAMES))
    document = deepcopy(original(name))
    *trail, key = draw(fields_of(name))
    parent = reduce(getitem, trail, document["model"])
    if draw(st.integers(0, 5)):
        parent[key] = draw(JSON)
    else:
        del parent[key]
    return name, document


def assert_refused_or_intact(path, name):
    try:
        loaded = cs.load(path)
    except ModelFileError as error:
        assert str(path) in str(error)
    else:
        assert saved_text(loaded) == saved_text(cs.load(FILES / f"{name.split()[0]}.json"))


@SEEDED
@given(damaged())
def test_a_changed_field_never_gives_another_model(path, case):
    path.write_text(json.dumps(case[1]))
    assert_refused_or_intact(path, case[0])


@SEEDED
@given(st.sampled_from(NAMES), st.floats(0, 1), st.integers(0, 3) | st.just(10**6), st.binary(max_size=3))
def test_changed_or_lost_bytes_never_give_another_model(path, name, where, n_lost, put_in):
    content = text_of(name).encode()
    cut = int(where * len(content))
    path.write_bytes(content[:cut] + put_in + content[cut + n_lost :])
    assert_refused_or_intact(path, name)


@pytest.mark.filterwarnings("ignore")
@settings(SEEDED, max_examples=400)
@given(damaged())
def test_behind_the_checksum_a_field_is_refused_or_usable(path, case):
    try:
        loaded = cs.load(forge(path, case[1]))
    except ModelFileError:
        return
    assert loaded.params.shape == (
        len(fitted_of(loaded).fit.encoder.names),
        len(fitted_of(loaded).fit.structure.contrasts),
    )
    try:
        loaded.summary()
        assert len(loaded.get_prediction(NEW.head(3).assign(only_p=0)).se) == 3
    except CovastatsError:
        pass


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"{}",
        b"null",
        b"y,x\na,1\n",
        b"[" * 200_000,
        b'{"format": NaN}',
        b"1" * 9999,
        pickle.dumps({}),
    ],
    ids=range(9),
)
def test_other_files(content, path):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match="not a saved"):
        cs.load(path)


@pytest.mark.parametrize("depth", [300, 900, 5000])
@pytest.mark.parametrize("field", ['"state": ', '"centre": '])
def test_deep_nesting(depth, field, path):
    deep = "[" * depth + "]" * depth
    path.write_text(json.dumps(original("rich")).replace(field, f'{field}{deep}, "old": '))
    with pytest.raises(ModelFileError):
        cs.load(path)


def test_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent.json"):
        with pytest.raises(ModelFileError, match="Cannot load"):
            cs.load(path)


def test_a_newer_format(path):
    path.write_text('{"format": 3}')
    with pytest.raises(ModelFileError, match="format 3, from a newer covastats"):
        cs.load(path)


@pytest.mark.parametrize(
    ("trail", "value", "message"),
    [
        (("leverage", "width"), 10**12, r"leverage\.width disagrees"),
        (("labels", 1, "rows"), -1, r"labels\[1\]\.rows"),
        (("estimates", "stages", 0, "coefficients", 0), [1.0], r"stages\[0\]\.coefficients must have"),
        (("estimates", "stages", 1, "coefficients", 0, 0), "nan", r"stages\[1\]\.coefficients\[0\]\[0\]"),
        (("variance", "name"), "HC9", "cov_type must be one of"),
        (("variance", "settings"), {"design": None}, r"variance\.settings"),
        (("sample", "weight_names"), {"context": "x"}, "unknown kind of weight"),
        (("kind",), "OVA", "does not suit OVA"),
    ],
)
def test_the_error_names_the_field(trail, value, message, path):
    document = deepcopy(original("leveraged again"))
    reduce(getitem, trail[:-1], document["model"])[trail[-1]] = value
    with pytest.raises(ModelFileError, match=message):
        cs.load(forge(path, document))


def test_spacing_and_the_order_of_keys_may_change(path):
    path.write_text(json.dumps(original("plain again"), indent=2, sort_keys=True))
    assert saved_text(cs.load(path)) == text_of("plain again")


def test_code_in_a_term_or_in_the_response_is_not_run(path):
    mark = path.with_name("mark")
    code = f"I(x + open({str(mark)!r}, 'w').write(''))"
    document = deepcopy(original("plain"))
    document["model"]["design"]["factors"][0].update(text=code, is_code=True)
    with pytest.raises(ModelFileError, match="refused"):
        cs.load(forge(path, document))
    document = deepcopy(original("plain"))
    document["model"]["design"]["formula"] = f"{code} ~ x + g"
    with pytest.raises(CovastatsError, match="not among"):
        cs.load(forge(path, document), NEW.assign(y="a"))
    assert not mark.exists()


def test_a_changed_state_is_noticed(tmp_path):
    path = tmp_path / "model.json"
    cs.COVA.from_formula("y ~ center(x)", every_type()).fit().save(path)
    document = json.loads(path.read_text())
    document["model"]["design"]["factors"][0]["state"] = {"items": []}
    path.write_text(json.dumps(document))
    with pytest.raises(ModelFileError, match="changed since"):
        cs.load(path)
