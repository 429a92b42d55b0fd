"""Whether a script is safe to leave running, and to stop. Needs Linux.

`fits` runs 500 fits that each compile anew. `interrupts` times Ctrl-C in three long calls.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
from timing import regression_data

import mtpjax as mtp

KEY = jax.random.key(0)


def fits() -> None:
    for number in range(1, 501):
        x, y, *_ = regression_data(40 + number, 3, 2)
        learner = (mtp.Ridge(), mtp.KernelRidge(), mtp.SVR())[number % 3]
        if number % 10 == 0:
            learner = mtp.Tuned(mtp.Forest(10), {"depth": [2]}, lambda y, y_hat: 0 * y_hat.sum())
        mtp.predict(mtp.fit(learner, x, y, key=KEY), x)
        if number % 50 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            print(f"{number} fits: {pages * 4096 / 1e9:.2f} GB, {maps:,} memory maps", flush=True)


def long_call(name: str) -> None:
    x, y, *_ = regression_data(200_000 if name == "forest" else 8000, 30, 4)
    print("started", flush=True)
    if name == "forest":
        mtp.fit(mtp.Forest(), x, y, key=KEY)
    elif name == "search":
        mtp.fit(mtp.Tuned(mtp.SVR(), {"c": [1, 10, 100, 1000]}), x, y)
    else:
        mtp.cross_predict(mtp.erc(mtp.Forest()), x, y, key=KEY)


def interrupts() -> None:
    for name in "forest", "search", "cross-validation":
        for wait in 1.5, 9:  # while it compiles, and while it runs
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            with subprocess.Popen([sys.executable, __file__, name], **pipes) as child:
                child.stdout.readline()
                time.sleep(wait)
                child.send_signal(signal.SIGINT)
                start = time.perf_counter()
                child.stderr.readline()  # the traceback
                raised = time.perf_counter() - start
                child.communicate()
            ended = time.perf_counter() - start
            print(f"{name} after {wait} s: raised in {raised:.2f} s, ended in {ended:.2f} s")


if __name__ == "__main__":
    {"fits": fits, "interrupts": interrupts}.get(sys.argv[1], lambda: long_call(sys.argv[1]))()
