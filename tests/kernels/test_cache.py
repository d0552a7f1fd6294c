"""Compiled kernels are reused, are never stale, and are never needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import covastats
from covastats.kernels import cache
from covastats.kernels.jit import kernel

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


def double(x):
    return 2 * x


def is_loaded(x=3):
    """Run a kernel as a new process would, and tell whether its code came from disk."""
    fresh = kernel(double)
    assert fresh(x) == 2 * x
    return fresh.get_metadata(fresh.signatures[0]) is None


def saved(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_each_signature_is_compiled_once(folder):
    assert [is_loaded(3), is_loaded(0.25), is_loaded(3), is_loaded(0.25)] == [False, False, True, True]
    assert len(saved(folder)) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:999] + bytes(99) + data[1098:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    is_loaded()
    (path,) = saved(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_file_does_not_pass_for_another(folder):
    is_loaded(3)
    (whole,) = saved(folder)
    is_loaded(0.25)
    (fractional,) = set(saved(folder)) - {whole}
    shutil.copy(whole, fractional)
    assert not is_loaded(0.25)


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    assert [is_loaded(), is_loaded()] == [False, False]


@posix_only
def test_a_full_disk_leaves_no_file_behind(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert not is_loaded()
    assert saved(folder) == []


@posix_only
@pytest.mark.parametrize("flaw", ["open to others", "another's", "a link"])
def test_a_folder_that_another_user_could_fill_is_neither_read_nor_written(folder, monkeypatch, flaw):
    is_loaded()
    (own,) = folder.iterdir()
    assert own.stat().st_mode & 0o077 == 0
    if flaw == "open to others":
        own.chmod(0o777)
    elif flaw == "another's":
        monkeypatch.setattr(cache, "_USER", os.geteuid() + 1)
        own.rename(folder / f"covastats-{os.geteuid() + 1}")
    else:
        own.symlink_to(own.rename(folder / "elsewhere"))
    before = saved(folder)
    assert [is_loaded(3), is_loaded(0.25)] == [False, False]
    assert saved(folder) == before


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder as Linux does")
def test_the_users_cache_folder_comes_before_the_temporary_one(tmp_path, monkeypatch):
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    assert [is_loaded(), len(saved(home)), len(saved(temporary))] == [False, 1, 0]
    shutil.rmtree(home)
    home.write_text("a file is in the way")
    assert [is_loaded(), is_loaded(), len(saved(temporary))] == [False, True, 1]


def test_the_least_recently_used_files_make_room(folder, monkeypatch):
    is_loaded(3)
    (used,) = saved(folder)
    unused = [used.with_name(f"old-{age}.nbc") for age in (1, 2, 3)]
    for age, path in enumerate([*unused, used], 1):
        if path != used:
            path.write_bytes(bytes(1000))
        os.utime(path, (1e9 - age, 1e9 - age))
    monkeypatch.setattr(cache, "MAX_BYTES", used.stat().st_size + 1500)
    assert [is_loaded(3), is_loaded(0.25)] == [True, False]
    assert [path.exists() for path in (used, *unused)] == [True, True, False, False]


CALLEE = "from covastats.kernels.jit import kernel\n@kernel\ndef inner():\n    return {}\n"
CALLER = """
from covastats.kernels.callee import inner
from covastats.kernels.jit import kernel
@kernel
def outer():
    return inner()
"""
RUN = """
from covastats.kernels.caller import outer
{}
print(outer(), "compiled" if outer.get_metadata(()) else "loaded")
"""


def test_an_edit_to_a_kernel_reaches_those_that_call_it_and_nothing_is_left_in_the_package(tmp_path):
    package = tmp_path / "site" / "covastats"
    shutil.copytree(Path(covastats.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    callee = package / "kernels" / "callee.py"
    callee.write_text(CALLEE.format(1))
    callee.with_name("caller.py").write_text(CALLER)
    files = saved(package)

    def run(before_the_call=""):
        command = [sys.executable, "-B", "-c", RUN.format(before_the_call)]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).strip()

    assert run() == "1 compiled"
    assert run() == "1 loaded"
    # This process has imported the old code by the time of the edit, and must not save it as the new.
    assert run(f"open({str(callee)!r}, 'w').write({CALLEE.format(2)!r})") == "1 compiled"
    assert run() == "2 compiled"
    assert saved(package) == files
    assert len(saved(tmp_path / "cache")) == 4
