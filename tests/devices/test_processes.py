"""The number of devices is fixed when JAX starts, so these tests start processes of their own."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from research import distributed


def started(devices, *arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # these programs are all compilation
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)


def outputs(*processes):
    try:
        texts = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(texts)
    return texts


@pytest.mark.wide
def test_four_devices():
    outputs(started(4, "-m", "pytest", "-q", Path(__file__).with_name("on_a_mesh.py")))


@pytest.mark.wide
def test_two_processes_equal_one_device(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [distributed.__file__, "--coordinator", address, "--processes", "2", "--rank"]
    texts = outputs(*(started(1, *command, rank, "--save", tmp_path / rank) for rank in "01"))
    x, y = distributed.data()
    ensemble, predictions = distributed.experiment(x, y)
    expected = [np.square(y - np.asarray(y_hat)).mean() for y_hat in predictions.values()]
    for rank, text in enumerate(texts):
        assert_allclose(list(map(float, re.findall(r"mse (\S+)", text))), expected, atol=1e-6)
        assert re.findall(r"holds (\d) of", text) == ["4"]
        assert_allclose(
            mtp.load(tmp_path / str(rank)).members.coef, ensemble.members.coef, atol=1e-6
        )
