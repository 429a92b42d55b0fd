import os
import subprocess
import sys
from pathlib import Path

import pytest

import mtpjax as mtp

RESEARCH = Path(__file__).parents[2] / "research"


def compare(folder, *arguments):
    command = [sys.executable, RESEARCH / "compare.py", *arguments]
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # it is all compilation
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.wide
def test_compare_on_a_users_file(tmp_path, rng):
    rows = [
        f"{a:.3f};{'xy'[i % 2]};{2 * a:.3f};{-a:.3f}" for i, a in enumerate(rng.normal(size=40))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["a;kind;$p^$;q", ";x;1;", *rows]).replace(".", ","))
    done = compare(tmp_path, "t.csv", "--targets", "$p^$,Q", "--folds", "3")
    assert done.returncode == 0, done.stderr
    ridge = next(line for line in done.stdout.splitlines() if line.startswith("ridge"))
    assert float(ridge.split()[2]) < 0.2
    assert (tmp_path / "results/compare.png").stat().st_size > 10_000
    wrong = compare(tmp_path, "t.csv", "--targets", "z")
    assert wrong.returncode == 2
    assert "no columns are named 'z'" in wrong.stderr


@pytest.mark.wide
def test_mmerc_svr_reproduces_the_rerun_figures(public, monkeypatch):
    monkeypatch.syspath_prepend(RESEARCH)
    from paper_sets import synthetic_sets, ucf_of

    assert ucf_of(mtp.mmerc(mtp.SVR()), synthetic_sets()).mean() == pytest.approx(0.572, abs=0.015)
