"""A fingerprint changes with everything that could change a result, and with little else."""

import os
import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import mtpjax as mtp
from mtpjax.analysis.fingerprint import fingerprint

START = """
import functools, jax, optax, numpy as np, mtpjax as mtp
def large(k):
    array = np.zeros(5000)
    array[2500] = k
    return array
"""
# Each defines `item`, with a number in the place of @.
CODE = [
    "item = lambda y: y ** @",
    "item = lambda y: [a ** @ for a in (lambda: y)()]",
    "def make(k): return lambda y: y ** k\nitem = make(@)",
    "def item(y, *, k=@): return y ** k",
    "K = large(@)\ndef inner(y): return inner(y * K)\ndef item(y): return inner(y)",
    "K = {'a', 'b', 'c@'}\nitem = lambda y: y in K",
    "def item(): import math; return math.log@p",
    "item = functools.partial(mtp.metrics.ucf, scale=large(@))",
    "@jax.jit\ndef item(y): return y * @",
    "@functools.cache\ndef item(y): return y * @",
    "item = jax.vmap(lambda y: y * @)",
    "item = jax.custom_jvp(lambda y: y)\nitem.defjvp(lambda a, b: (a[0], @ * b[0]))",
    "item = mtp.Standardized(mtp.Ridge(1 + large(@)))",
    "item = mtp.Ridge(1 + @e-9)",
    "item = mtp.Tuned(mtp.Ridge(), {'alpha': [0.5, @]}, lambda y, y_hat: 0)",
    "item = mtp.Linear(lambda y, y_hat: (y - y_hat) ** @)",
    "item = mtp.MLP(optimizer=mtp.Train(optax.adam(0.@)))",
    "item = mtp.folds.Forward(window=@)",
    "item = jax.random.key(@)",
    "@mtp.value\nclass Own:\n a: float = mtp.number(1.0)\n def fit(self): return @\nitem = Own()",
    "class Base:\n k = @\nclass Own(Base):\n def fit(self): return super().k\nitem = Own().fit",
    "import types\nitem = types.new_class('Own', exec_body=lambda d: d.update(k=@))()",
    "class Own:\n @property\n def k(self): return @\nitem = Own()",
    "class Own:\n @staticmethod\n def k(): return @\nitem = Own",
    "class Own:\n def __getstate__(self): return {}\nitem = Own()\nitem.k = @",
]
LINEN = """import flax.linen as nn
class Net(nn.Module):
    @nn.compact
    def __call__(self, x): return nn.Dense(@)(x)
"""
LIBRARIES = [
    "item = mtp.modal(@)",
    "item = mtp.auto(@ + 1)",
    "item = mtp.Boosted(mtp.losses.Mixture(@))",
    "item = mtp.GraphRidge(np.full((3, 3), @))",
    "from sklearn import pipeline, preprocessing, svm\n"
    "step = preprocessing.FunctionTransformer(lambda x: x ** @)\n"
    "item = pipeline.make_pipeline(step, svm.SVR())",
    "from sklearn.metrics import f1_score\nitem = lambda y, z: f1_score(y, z, pos_label=@)",
    LINEN + "item = Net",
    LINEN + "item = nn.remat(Net)",
    "from flax import nnx\nitem = nnx.Linear(2, 2, rngs=nnx.Rngs(@))",
    "import equinox\nitem = equinox.nn.MLP(2, 2, 2, 2, key=jax.random.key(@))",
    "import pandas as pd\nitem = pd.DataFrame({'a': ['u', 'v@'], 'b': pd.NA}, index=['r', 's'])",
]


def script(code, number):
    lines = code.splitlines()
    with_number = [a if a.lstrip().startswith("@") else a.replace("@", str(number)) for a in lines]
    return START + "\n".join(with_number)


def of_script(text):
    module = sys.modules["users_script"] = types.ModuleType("users_script")
    try:
        exec(text, vars(module))
        return fingerprint(module.item)
    finally:
        del sys.modules["users_script"]


@pytest.mark.wide
@pytest.mark.parametrize("code", CODE + LIBRARIES)
def test_a_change_shows_and_a_move_does_not(code):
    first = of_script(script(code, 1))
    assert first == of_script("\n# moved\nunrelated = 1" + script(code, 1))
    assert first != of_script(script(code, 2))


@pytest.mark.wide
def test_it_is_the_same_in_another_process():
    texts = [script(code, 1) for code in CODE + LIBRARIES]
    # Flax numbers its modules as they are built, so this one repeats only from a fresh start.
    texts.append(script(LINEN + "item = Net()", 1))
    program = f"import runpy; print(*map(runpy.run_path({__file__!r})['of_script'], {texts!r}))"
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | seed).split()
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first == second and len(set(first)) == len(texts)


def test_a_users_module_counts_by_what_it_holds(monkeypatch):
    helpers = types.ModuleType("helpers")
    monkeypatch.setitem(sys.modules, "helpers", helpers)

    def imports_late():
        from helpers import scale

        return scale

    found = set()
    for helpers.scale in 1, 2:
        found |= {fingerprint(imports_late), fingerprint(lambda: helpers.scale)}
    assert len(found) == 4
    with pytest.raises(TypeError, match="lock"):
        fingerprint(threading.Lock())


@pytest.mark.wide
def test_data_counts_by_its_values_names_and_types(rng, tmp_path):
    x, text = rng.normal(size=(2000, 2)), rng.choice(["u", "v"], 2000)
    forms = [
        lambda x: x,
        jax.numpy.asarray,
        lambda x: x.astype(object),
        lambda x: np.ma.masked_less(x, -1),
        lambda x: np.ma.masked_less(x, -2),
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
        pd.DataFrame,
        lambda x: pd.DataFrame(x, columns=["a", "b"]),
        lambda x: pd.DataFrame(x, columns=["b", "a"]),
        lambda x: pd.DataFrame(x, np.arange(2000)[::-1]),
        lambda x: pd.DataFrame(x).assign(c=text),
        lambda x: pd.DataFrame(x).assign(c=pd.Categorical(text, ["u", "v"])),
        lambda x: pd.DataFrame(x).assign(c=pd.Categorical(text, ["v", "u"])),
        lambda x: pd.DataFrame(x).assign(c=pd.date_range("2020", periods=2000, tz="UTC")),
        lambda x: pd.Series(np.where(x[:, 0] == 7, "w", text)),
        lambda x: pl.DataFrame({"a": x[:, 0], "c": text}),
        lambda x: pl.DataFrame({"a": x[:, 0], "c": text}).cast({"c": pl.Enum(["u", "v"])}),
        lambda x: pl.DataFrame({"a": x[:, 0], "c": text}).cast({"c": pl.Enum(["v", "u"])}),
        lambda x: mtp.Targets(x == 7, 2),
        lambda x: mtp.Targets(x == 7, 3),
        lambda x: pl.DataFrame({"a": x[:, 0], "c": text}).to_arrow(),
    ]
    changed = x.copy()
    changed[1000, 0] = 7
    marks = [fingerprint(form(x)) for form in forms]
    assert marks == [fingerprint(form(x.copy())) for form in forms]
    assert len({*marks, *(fingerprint(form(changed)) for form in forms)}) == 2 * len(forms)
    assert fingerprint(np.asfortranarray(x)) == marks[0]

    (tmp_path / "t.csv").write_text("a\n1\n")
    before = fingerprint(pl.scan_csv(tmp_path / "t.csv"))
    (tmp_path / "t.csv").write_text("a\n2\n")
    assert before != fingerprint(pl.scan_csv(tmp_path / "t.csv"))
