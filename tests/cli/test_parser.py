"""Help, failures, signals, and the safety of files."""

import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import covastats as cs
from covastats.cli import main
from covastats.cli.parser import parse
from covastats.errors import CovastatsError
from support.commands import FIT, attempt, refusal, run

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
        (f"{FIT} --cov-type cluster", "--cov-type cluster and --groups go together"),
        (f"{FIT} --cov-type hc", "'hc' is not one of nonrobust, HC0, cluster"),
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
        ("compare trips.csv 'mode ~ cost' --model cova,forest", "'forest' is not one of"),
        ("search trips.csv 'mode ~ cost' --together bus,tram", "--together names 'tram'"),
    ],
)
def test_bad_input_gets_one_line(command, cause):
    assert cause in refusal(command)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--table trips.csv", "also an input"),
        ("--table ./link.csv", "also an input"),
        ("--tree tree.nwk --save tree.nwk", "also an input"),
        ("--table out.csv --anova-table ./out.csv", "also the file of --table"),
        ("--save other.xlsx", "suffix for data"),
        ("--report out.docx", "must end in .html, .htm or .pdf"),
        ("--report absent/out.html", "folder does not exist"),
        ("--save .", "names a folder"),
        ("--save ''", "names a folder"),
    ],
)
def test_outputs_are_checked_before_the_data_are_read(flags, cause):
    Path("tree.nwk").write_text("(a,b)")
    os.link("trips.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in refusal(f"fit trips.csv 'mode ~ absent' {flags}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (CovastatsError("No room."), 1, "covastats: error: No room.\n"),
        (KeyboardInterrupt(), 130, "covastats: Interrupted.\n"),
        (MemoryError(), 1, "covastats: error: Out of memory."),
        (KeyError("x"), 1, "covastats: error: Unexpected KeyError: 'x' (--traceback"),
    ],
)
def test_a_failure_in_the_last_output_leaves_every_earlier_file(monkeypatch, error, status, message):
    def fail(*arguments, title):
        raise error

    monkeypatch.setattr(cs, "write_report", fail)
    earlier = [Path(name) for name in ("model.json", "out.csv", "out.html")]
    for path in earlier:
        path.write_text("earlier")
    outcome = attempt(f"{FIT} --save model.json --table out.csv --report out.html")
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith(message)
    assert {path.read_text() for path in earlier} == {"earlier"}
    assert len(list(Path().iterdir())) == 4


def test_traceback_lets_the_error_through():
    with pytest.raises(CovastatsError, match="absent"):
        attempt("fit absent.csv 'y ~ x' --traceback")


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_quiet_and_costs_no_file(monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(shlex.split(f"{FIT} --save model.json")) == 141
    assert capsys.readouterr().err == ""
    assert cs.load("model.json").nobs == 240


def test_any_console_survives_any_label_and_csv_stays_utf8(data, monkeypatch):
    data.replace({"bus": "автобус", "car": "\x1b[31mcar"}).to_csv("trips.csv", index=False)

    def printed(command):
        console = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
        monkeypatch.setattr(sys, "stdout", console)
        assert main(shlex.split(command)) == 0
        return console.buffer.getvalue()

    summary = printed(f"{FIT} --save model.json")
    assert rb"\u0430\u0432" in summary
    assert rb"\x1b[31mcar" in summary
    assert "автобус".encode() in printed("predict model.json trips.csv")
