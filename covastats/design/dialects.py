"""What users of R and Stata type, and how to write it here. The advice is added to an error, and causes none."""

import re

STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


def _call(names: str) -> str:
    return rf"(?<![\w.])(?:{names})\s*\("


_ADVICE = {
    _call(
        r"(?:as\.)?(?:factor|ordered|character)"
    ): "Write C() for a factor: C(g), or C(g, levels=['c', 'b', 'a']).",
    _call("relevel") + r"|contr\.treatment\(\d": "Write C(g, Treatment('b')) for a reference level.",
    _call(
        r"as\.(?:numeric|double|integer)"
    ): "Numbers and booleans need no conversion; convert text in the data.",
    _call(
        "ns|rcs|s"
    ): "Write cr(x, df=4) for a natural spline. Its df counts the intercept, so is ns's plus 1.",
    r"Boundary\.knots|\bintercept\s*=": "A spline takes lower_bound= and upper_bound=, and bs include_intercept=.",
    _call("ifelse|if_else|cond"): "Write np.where(x > 0, a, b) for a choice.",
    _call("cut"): "Write C(np.digitize(x, [10, 20], True)) for bands that include their upper ends.",
    _call("c") + "|%in%": "Write [1, 2] for c(1, 2), and np.isin(g, ['a', 'b']) for g %in% c('a', 'b').",
    _call("ln") + r"|\blog\([^(),]*,": "Write log(x), log2(x), log10(x) or I(log(x) / log(3)).",
    _call("log1p|expm1|floor|ceil|ceiling|sign|sin|cos|tan") + r"|(?<![\w.])pi\b": (
        "NumPy's functions and constants start with np., as in np.log1p(x), np.ceil(x) and np.pi."
    ),
    _call("p?min|p?max"): "Write np.minimum(x, 2) or np.maximum(x, 2).",
    _call("mean|sd"): "Write center(x) or scale(x).",
    _call("interaction|te|ti"): "Write a:b for an interaction, or a * b with its main effects.",
    _call(r"is\.na"): "A row with a missing value is dropped, so mark and fill the gaps in the data first.",
    _call(
        "offset"
    ): "There are no offsets. Enter the variable as a term, whose coefficient is then estimated.",
    _call("cbind"): "Join terms with +. For counts, give a row for each class, with freq_weights=.",
    _call("cluster"): "Give clusters to the fit, as groups='id'.",
    r"(?<![\w.])(?:TRUE|FALSE)\b|[=,]\s*[TF]\s*[,)]|^[TF]$": "Write True and False.",
    r"!(?!=)": "Write np.logical_not(a) or I(a == 0) for a negation.",
    r"&&|\w\([^()]*\|\||[<>]=? [\w.]+ [<>]": "Write I((a > 0) & (b > 0)), and | for or.",
    r"%%|%/%": "Write I(k % 2) for a remainder, and I(k // 2) for a quotient.",
    r"\w::\w": "Leave out the package's name and its ::.",
    r"\w\$\w": "Write a column's name alone: x, not df$x.",
    r"(?<![\w.])(?:i|c|i?b\d+)\.[^\W\d]|#": (
        "Write C(g) for Stata's i.g, C(g, Treatment(2)) for ib2.g, x for c.x, a:b for a#b, a * b for a##b, "
        "and I(x**2) for c.x#c.x."
    ),
    r"^[^(]*(?:(?<!\w)\([^(]*)?(?:[<>]|[=!]=)": "Write a comparison inside I(), as in I(x > 0).",
}


def advice(text: str) -> str:
    """Sentences to end an error about a formula or a term, each after a space; none if nothing in it is known."""
    code = STRING_OR_BACKTICKS.sub("_", text)
    return "".join(f" {sentence}" for pattern, sentence in _ADVICE.items() if re.search(pattern, code))
