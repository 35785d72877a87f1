import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def run_example(script, data, folder, *options):
    command = [sys.executable, EXAMPLES / script, data, *options]
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.decode()
    assert (folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    return output


@pytest.mark.parametrize(("script", "least"), [("digits.py", 80), ("digits_regularized.py", 92)])
def test_digits_are_learned_in_two_epochs(script, least, data_folder, tmp_path):
    output = run_example(script, data_folder / "mnist", tmp_path, "--epochs", "2")
    assert float(re.search(r"Test accuracy.*: ([\d.]+)%", output)[1]) > least


def test_the_convolutional_network_learns_in_one_epoch_and_is_drawn(data_folder, tmp_path):
    script = "digits_convolutional.py"
    output = run_example(script, data_folder / "mnist", tmp_path, "--epochs", "1")
    assert float(re.search(r"Test accuracy.*: ([\d.]+)%", output)[1]) > 98
    for name in "filters.png", "misread.png":
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_passenger_traffic_is_fitted(data_folder, tmp_path):
    table = data_folder / "tables" / "国家统计局月度数据统计.csv"
    errors = [
        int(re.search(r"RMSE: (\d+)", output)[1])
        for seed in "012"
        for output in [run_example("passenger_traffic.py", table, tmp_path, "--seed", seed)]
    ]
    assert sorted(errors)[1] < 2500


def test_the_autoencoder_learns(data_folder, tmp_path):
    output = run_example("autoencoder.py", data_folder / "mnist", tmp_path, "--epochs", "2")
    assert float(re.search(r"bound: ([\d.]+)", output)[1]) < 135  # the mean image scores 206
    assert (tmp_path / "digits.png").exists()


def test_the_generator_comes_to_resemble_digits(data_folder, tmp_path):
    output = run_example("adversaries.py", data_folder / "mnist", tmp_path, "--epochs", "3")
    assert float(re.search(r"mean differs.* ([\d.]+)", output)[1]) < 0.05  # from 0.38


def test_the_oscillator_is_solved(tmp_path):
    pytest.importorskip("llvmlite")
    output = run_example("oscillator.py", "--seed=1", tmp_path)
    assert float(re.search(r"Largest error: (.*)", output)[1]) < 1e-3


def test_sentiment_is_learned(data_folder, tmp_path):
    output = run_example("sentiment.py", data_folder / "text", tmp_path)
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 74


def test_the_transformer_learns_and_writes(data_folder, tmp_path):
    text = data_folder / "text" / "shakespeare.txt"
    output = run_example("shakespeare.py", text, tmp_path, "--epochs", "1")
    assert float(re.search(r"loss: ([\d.]+)", output)[1]) < 2.7  # frequencies alone give 3.3
    assert len(output) > 364


def test_bicycle_hires_are_forecast(data_folder, tmp_path):
    table = data_folder / "tables" / "bike_sharing_day.csv"
    output = run_example("bike_forecast.py", table, tmp_path)
    ours, naive = map(int, re.findall(r"RMSE: (\d+)", output))
    assert ours < 1.05 * naive
