"""What reaches the terminal: warnings, tracebacks and labels, even through a closed pipe or in ASCII."""

import io
import os
import shlex
import sys

import pytest

import covastats as cs
from covastats.cli import main
from covastats.errors import CovastatsError
from support.commands import FIT, attempt, run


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


def test_separation_is_a_plain_warning(data):
    data.assign(cost=(data["mode"] == "bike") * 1).to_csv("trips.csv", index=False)
    lines = run("fit trips.csv 'mode ~ cost'").err.splitlines()
    assert any("Firth" in line for line in lines)
    assert all(line.startswith("covastats: warning: ") for line in lines)
