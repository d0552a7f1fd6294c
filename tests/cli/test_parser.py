"""The help is true and quick, and a bad command gets one line that says why."""

import re
import shlex
import subprocess
import sys

import pytest

import covastats as cs
from covastats.cli.parser import parse
from support.commands import FIT, refusal, run

COMMANDS = ("fit", "predict", "compare", "search", "audit", "demo")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_parse(command):
    examples = re.findall(r"^  covastats (.*)", run(f"{command} --help").out, re.MULTILINE)
    assert {parse(shlex.split(example)).command for example in examples} == {command}


def test_help_and_version_import_nothing_heavy():
    code = (
        "import sys; from covastats.cli import main; main(['--version']); main([]); main(['fit', '-h']);"
        "sys.exit(' '.join({'numpy', 'pandas', 'numba', 'scipy', 'tqdm'} & set(sys.modules)) or None)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"covastats {cs.__version__}\nusage: covastats")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit absent.csv 'mode ~ cost'", "absent.csv: There is no such file"),
        ("fit trips.csv 'mode ~ cots'", "Did you mean 'cost'"),
        ("fit trips.csv 'mode ~ cost +'", "Cannot read the formula"),
        ("fit trips.csv mode ~ cost", "quotation marks around a formula"),
        ("fit trips.csv 'id ~ cost'", "identifier"),
        ("fit trips.csv", "required: FORMULA"),
        (f"{FIT} --tre chain", "'--tre'. See 'covastats fit --help'"),
        (f"{FIT} --tree '(bike,(bus,car))'", "'train'"),
        (f"{FIT} --tree absent.nwk", "is no file"),
        (f"{FIT} --tree '(bike,bus'", "Cannot read the tree"),
        (f"{FIT} --order bus,car", "not one of its levels"),
        (f"{FIT} --order bus,bus", "twice"),
        (f"{FIT} --model ova --tree chain", "--tree is for --model cova or lcova"),
        (f"{FIT} --width 2", "--width is for --model lcova"),
        (f"{FIT} --cov-type cluster", "--cov-type cluster needs --groups"),
        (f"{FIT} --cov-type hc", "'hc' is not one of nonrobust, HC0, HC2, CR2, cluster"),
        (f"{FIT} --method mle", "'mle' is not one of auto, ml, firth"),
        (f"{FIT} --l2 1 --method firth", "--method firth or --l2,"),
        (f"{FIT} --l2 1 --anova", "--anova is not valid"),
        (f"{FIT} --l2 nan", "argument --l2"),
        (f"{FIT} --alpha 95", "argument --alpha"),
        (f"{FIT} --skip-rows 5-2", "argument --skip-rows"),
        (f"{FIT} --freq-weights cost", "(--freq-weights) is negative"),
        (f"{FIT} --stage-formula '1 ~ age' --stage-formula '1 ~ 1'", "twice"),
        (f"{FIT} --title Trips", "Add --report"),
        ("predict trips.csv trips.csv", "not a saved model"),
        ("compare trips.csv 'mode ~ cost' --model cova,jungle", "'jungle' is not one of"),
        ("search trips.csv 'mode ~ cost' --together bus,tram", "--together names 'tram'"),
    ],
)
def test_bad_input_gets_one_line(command, cause):
    assert cause in refusal(command)
