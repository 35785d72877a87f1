import re
import subprocess
import sys

import pytest

from layerkit import __version__
from layerkit.cli import demo, main


def accuracy(output):
    return float(re.search(r"Test accuracy: ([\d.]+)%", output)[1])


def test_demo_reaches_97_percent(engine, capsys):
    assert main(["demo", "--engine", engine]) == 0
    output = capsys.readouterr().out
    assert accuracy(output) >= 97
    assert f"Engine: {engine}" in output


def test_demo_runs_as_a_module_without_llvmlite_or_any_extra(tmp_path):
    absent = ["llvmlite", "matplotlib", "pandas", "sklearn", "hypothesis", "onnx", "h5py"]
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}));"
        "runpy.run_module('layerkit', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "demo"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.decode()
    assert accuracy(output) >= 97
    assert "Engine: numpy" in output


@pytest.mark.parametrize("argv", [[], ["dmeo"], ["demo", "--engine", "gpu"]])
def test_a_usage_error_is_one_line(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    (line,) = capsys.readouterr().err.splitlines()
    assert "--help" in line


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(ValueError("two\nlines"), 1, "two lines"), (KeyboardInterrupt(), 130, "interrupted")],
)
def test_a_failure_is_one_line(error, status, message, capsys, monkeypatch):
    def fail(arguments):
        raise error

    monkeypatch.setattr(demo, "run", fail)
    assert main(["demo"]) == status
    assert capsys.readouterr().err == f"layerkit: {message}\n"


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"layerkit {__version__}\n"
