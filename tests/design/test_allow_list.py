"""A term in a model file runs only if it keeps to the allow-list."""

import json

import pandas as pd
import pytest

import covastats as cs
from covastats.design.dataset import dataset_from_formula
from covastats.design.formula import check_formula_is_safe
from covastats.errors import CovastatsError, DataError, ModelFileError
from covastats.storage.design import saved_design
from support.data import every_type
from support.documents import forge

DATA = every_type()
UNLISTED = [
    "I(x + open('mark', 'w').write(''))",
    "np.save('mark', x)",
    "x.tofile('mark')",
    "np.log(x).tofile('mark')",
    "I(x + __import__('os').mkdir('mark'))",
    "I(x + eval('1'))",
    "I(x.__class__)",
    "I(np.log.__call__(x))",
    "I((lambda: x)())",
    "I([x for _ in (1,)])",
    "I(x[0])",
    "I((w := x))",
    "I(f'{x}')",
    "np.log(x, x)",
    "np.log(x, out=x)",
    "np.log(x, dtype=object)",
    "np.log(*[x])",
    "scale(x, center=open('mark', 'w'))",
    "scale(x, _state={})",
    "scale(x, **{})",
    "C(x, open('mark', 'w'))",
    "C(x, Treatment(open('mark', 'w')))",
    "C(x, levels=[open('mark', 'w')])",
    "C(x, np.save)",
    "I(x + 9**9**9)",
    "I(x + [0] * 10**12)",
    "I(x == 'a' * 10**12)",
    "poly(x, 10**9)",
    "bs(x, df=1000000000)",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"
    cs.COVA.from_formula("y ~ x + g", DATA).fit().save(path)
    return path.read_text()


def with_term(saved, text, folder):
    document = json.loads(saved)
    document["model"]["design"]["factors"][0].update(text=text, is_code=True)
    return forge(folder / "model.json", document)


def test_an_edited_file_is_read_as_far_as_its_terms(saved, tmp_path):
    found = cs.load(with_term(saved, "x", tmp_path)).predict(DATA)
    pd.testing.assert_frame_equal(found, cs.COVA.from_formula("y ~ x + g", DATA).fit().predict(DATA))


@pytest.mark.parametrize("text", UNLISTED)
def test_unlisted_terms_are_refused_unrun(text, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelFileError, match="refused"):
        cs.load(with_term(saved, text, tmp_path))
    document = json.loads(saved)
    document["model"]["design"]["formula"] = f"{text} ~ x + g"
    with pytest.raises(CovastatsError):
        cs.load(forge(tmp_path / "model.json", document), DATA)
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


@pytest.mark.parametrize("text", UNLISTED)
def test_the_code_that_a_term_is_computed_as_is_held_to_the_list(text, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = json.loads(saved)
    document["model"]["design"]["factors"][0].update(is_code=True, computed_as=text)
    with pytest.raises(ModelFileError, match="refused"):
        cs.load(forge(tmp_path / "model.json", document))


def test_a_formula_is_checked_without_running_it():
    check_formula_is_safe("y ~ np.log(`my x`) * C(g, Treatment('b')) + bs(Sepal.Length, df=4) + I(x**2 / 10)")
    with pytest.raises(DataError, match=r"uses print\(x\)"):
        check_formula_is_safe("y ~ I(print(x))")


@pytest.mark.parametrize("name", ["double", "log"])
def test_the_callers_function_cannot_be_saved_even_under_a_listed_name(name):
    encoder = dataset_from_formula(f"y ~ {name}(x)", DATA, context={name: lambda x: 2 * x}).encoder
    with pytest.raises(ModelFileError, match=f"your own '{name}'"):
        saved_design(encoder)
