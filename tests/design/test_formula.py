"""How the text of a formula becomes terms: its operators, the dot and subtraction; and what is refused."""

import formulaic
import numpy as np
import pytest

from covastats.design.dataset import dataset_from_formula
from covastats.design.formula import formula_variables
from covastats.errors import DataError
from support.data import build, every_type

DATA = every_type()
SUBTRACTING = {
    "y": [0, 1, 0, 1],
    "x": [1.0, 2, 4, 3],
    "id": [1, 2, 3, 4],
    "my n": [1, 2, 1, 2],
    "1": [5, 3, 4, 4],
}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ X", "no column 'X'. Did you mean 'x'"),
        ("y ~ np.log(zz)", "no column 'zz'"),
        ("y ~ my x", "backticks"),
        ("y ~ np.log(my x)", "backticks"),
        ("y ~ (x", "Cannot read"),
        ("x + z", "one response"),
        ("y + g ~ x", "one response"),
        ("y ~ x ~ z", "one ~"),
        ("y ~", "one ~"),
        ("y ~ 0", "no columns"),
        ("y ~ y + x", "also among the predictors"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y ~ day", "dates"),
        ("y ~ wiggle(x)", "not a known function"),
        ("y ~ np.log(x)", r"NaN\) in row 100"),
        ("y ~ poly(k, 4)", "too few distinct values"),
        ("y ~ poly(I(k / 7.3), 5)", "too few distinct values"),
        ("y ~ scale(I(0 * x))", "too few distinct values"),
        ("y ~ I(x - x.mean())", "from that row alone"),
        ("y ~ I(np.cumsum(x))", "from that row alone"),
        ("y ~ C(g, Treatment('d'))", "levels are 'a', 'b', 'c'"),
        ("y ~ C(k, Treatment(1))", "levels are 10, 20, 30, 40"),
        ("y ~ C(g, Sum(7))", "levels are 'a', 'b', 'c'"),
        ("y ~ C(g, ref='b')", r"C\(\) got an unexpected keyword argument 'ref'"),
        ("y ~ C(g, levels=['a', 'b'])", "value 'c'"),
        ("I(scale(z) > 0) ~ x", "only among the predictors"),
        ("I(z > 0) ~ x", "only one class"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(DataError, match=message):
        dataset_from_formula(formula, DATA)


@pytest.mark.parametrize(
    ("formula", "stage_formulas", "message"),
    [
        ("y ~ . - idd", (), "no column 'idd'. Did you mean 'id'"),
        ("y ~ . - (id + `my m`)", (), "no column 'my m'"),
        ("y ~ x * id - x:idd", (), "no column 'idd'"),
        ("y ~ x", ("~ . - idd",), "no column 'idd'"),
        ("y ~ . - C(id)", (), r"subtracts C\(id\), which is not among its terms"),
    ],
)
def test_a_misspelt_subtraction_is_refused(formula, stage_formulas, message):
    with pytest.raises(DataError, match=message):
        dataset_from_formula(formula, SUBTRACTING, stage_formulas=stage_formulas)


@pytest.mark.parametrize(
    "terms", [". - id - `1`", ". - id - `1` - y - `my n`", "x + I(`my n` - 1) - I( `my n`-1 )", "x + id - id"]
)
def test_any_column_or_added_term_can_be_subtracted(terms):
    dataset = dataset_from_formula(f"y ~ {terms}", SUBTRACTING, freq_weights="my n")
    assert dataset.encoder.names == ("Intercept", "x")


def test_code_that_a_dot_multiplies_is_not_taken_as_subtracted():
    dataset = dataset_from_formula("y ~ (. - x - `1` - `my n`):log(x) - 1", SUBTRACTING)
    assert dataset.encoder.names == ("id:log(x)",)


def test_dot_leaves_out_the_response_and_the_weights():
    data = DATA[["x", "y", "g", "k", "my x", "not.work"]]
    assert build(". - x", data, freq_weights="k").encoder.names[1:] == (
        "g[T.b]",
        "g[T.c]",
        "my x",
        "not.work",
    )
    assert formula_variables("y ~ . + np.log(z)", ["y", "x", "z"]) == (("y",), ("x", "z"))


def random_terms(rng, depth):
    if depth == 0:
        return rng.choice(["x", "z", "k", "g", "h", "np.exp( x )"])
    left, right = random_terms(rng, depth - 1), random_terms(rng, rng.integers(depth))
    shapes = ["{} + {}", "{} * {}", "{}:{}", "({} + {})", "{} / {}", "{} %in% {}", "({} + flag + {})**3"]
    return rng.choice(shapes).format(left, right)


@pytest.mark.parametrize(
    ("right", "spelling"),
    [
        ("x + x**2", "I(x**2)"),
        ("x^2", "I(x**2)"),
        ("np.log(z)**2", "I(np.log(z)**2)"),
        ("g:x**3", "I(x**3)"),
        ("(g + x**2)**2", "I(x**2)"),
        ("(x)**2", "I(x**2)"),
        ("z**0.5", "I(z**0.5)"),
        ("z**-1", "I(z**-1)"),
        ("z**(1/3)", "I(z**(1/3))"),
        ("z**x", "I(z**x)"),
        ("`my x`**2", "I(`my x`**2)"),
        ("{x + 1}**2", "I((x + 1)**2)"),
        ("(x:z)**2", "I((x * z)**2)"),
    ],
)
def test_a_bare_power_is_refused_with_a_spelling_that_works(right, spelling):
    for main, stages in ((right, []), ("x", [f"~ {right}"])):
        with pytest.raises(DataError) as caught:
            build(main, stage_formulas=stages)
        assert spelling in str(caught.value)
    assert build(spelling).matrix.shape == (120, 2)


def test_a_dot_for_one_column_may_be_crossed():
    assert build(".**2", DATA[["y", "x"]]).encoder.names == ("Intercept", "x")


@pytest.mark.parametrize("seed", range(20))
def test_operators_expand_as_in_formulaic(seed):
    rng = np.random.default_rng(seed)
    right = f"{rng.choice(['', '0 +', '-1 +'])} {random_terms(rng, 4)} {rng.choice(['', '- z', '- 0'])}"
    assert build(right).encoder.names == tuple(formulaic.model_matrix(right, DATA).columns)


@pytest.mark.parametrize("right", ["x +", "x:-z", "x**", "(x + z)**0", "(x + z)**1.5", "x)", "'x'"])
def test_operators_out_of_place(right):
    with pytest.raises(DataError, match="Cannot read"):
        build(right)
