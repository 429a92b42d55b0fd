"""The public benchmark sets, fetched once from pinned addresses and checked by their hashes."""

import csv
import dataclasses
import difflib
import os
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse, vstack

from mtpjax.data.arff import read_arff
from mtpjax.data.dataset import Dataset
from mtpjax.data.table import read_table
from mtpjax.extras import require
from mtpjax.inputs.classes import Targets, marked

MIRROR = "https://raw.githubusercontent.com"
Fetch = Callable[[str], Path]


@dataclasses.dataclass(frozen=True, repr=False)
class PublicDataset(Dataset):
    """A `Dataset` with its makers' `credit` and, where it has one, its standard split."""

    t: np.ndarray | None = None  # the targets' features, or their similarities
    test: np.ndarray | None = None  # (n,) the rows of the standard test set
    credit: str = ""


def _fetch(file: str, mirror: str) -> Path:
    pooch = require("pooch", "data")
    with (resources.files("mtpjax.data") / "sources.csv").open(encoding="utf-8") as sources:
        source = next(row for row in csv.DictReader(sources) if row["file"] == file)
    path = Path(os.environ.get("MTPJAX_DATA") or pooch.os_cache("mtpjax"), file)
    address = f"{mirror}/{source['address']}"
    if path.exists():
        if pooch.file_hash(path) != source["sha256"]:
            raise ValueError(f"{path} does not match its checksum. Move it away to fetch it again.")
        return path
    try:
        return Path(pooch.retrieve(address, source["sha256"], path.name, path.parent))
    except OSError as error:
        raise OSError(f"Could not fetch {address} ({error}). Save that file as {path}.") from None


def _record(
    x: Any, y: Any, features: Any = None, targets: Any = None, **rest: Any
) -> PublicDataset:
    x, y = x if issparse(x) else np.asarray(x, float), np.asanyarray(y, float)
    features = [f"x{j}" for j in range(x.shape[1])] if features is None else features
    targets = [f"y{j}" for j in range(y.shape[1])] if targets is None else targets
    return PublicDataset(x, y, tuple(map(str, features)), tuple(map(str, targets)), **rest)


def _joined(*parts: Dataset) -> PublicDataset:
    """The parts' rows in order. Of several parts, the last is the test set."""
    first = parts[0]
    x = (vstack if issparse(first.x) else np.concatenate)([part.x for part in parts])
    y = np.concatenate([part.y for part in parts])
    y = marked(y, first.y.kinds) if isinstance(first.y, Targets) else y
    test = np.arange(len(y)) >= len(y) - len(parts[-1].y) if len(parts) > 1 else None
    return _record(
        x, y, first.feature_names, first.target_names, hierarchy=first.hierarchy, test=test
    )


def _arff(
    *files: str, targets: int | None = None, xml: str | None = None
) -> Callable[[Fetch], PublicDataset]:
    def read(fetch: Fetch) -> PublicDataset:
        if xml:
            fetch(xml)
        return _joined(*(read_arff(fetch(file), targets) for file in files))

    return read


def _r_data(path: Path) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about R's classes and unstated encodings
        return require("rdata", "data").read_rda(path)


def _yacon(fetch: Fetch) -> PublicDataset:
    frame, features = _r_data(fetch("regression/yacon.rda"))["yacon"], ["locality", "dose", "entry"]
    x = require("pandas", "data").get_dummies(frame[features], prefix_sep="=")
    return _record(x, frame[["brix", "height"]], x.columns, ["brix", "height"])


def _cell_cycle(fetch: Fetch) -> PublicDataset:
    found = _r_data(fetch("linear/yeast.RData"))["yeast"]
    return _record(found["x"], found["y"])


def _wind(fetch: Fetch) -> PublicDataset:
    found = _r_data(fetch("linear/wind.rda"))
    speeds = found["wind"].iloc[:, 3:]
    places = found["wind.loc"].astype({"Code": str}).set_index("Code").loc[speeds.columns]
    parts = [
        places[c].astype(str).str.extract(r"(\d+)d(\d+)'(?:([\d.]+)\")?")
        for c in ("Latitude", "Longitude")
    ]
    degrees = np.stack(
        [p.astype(float).fillna(0).to_numpy() @ [1, 1 / 60, 1 / 3600] for p in parts], 1
    )
    yesterday = [f"{station} the day before" for station in speeds]
    return _record(
        speeds.iloc[:-1], speeds.iloc[1:], yesterday, speeds.columns, t=degrees * [1, -1]
    )


def _school(fetch: Fetch) -> PublicDataset:
    found = require("scipy.io", "data").loadmat(fetch("linear/school.mat"))
    task = np.concatenate([np.full(len(scores), j) for j, scores in enumerate(found["Y"][0])])
    y = np.where(task[:, None] == np.arange(task.max() + 1), np.concatenate(found["Y"][0]), np.nan)
    return _record(np.concatenate(found["X"][0]), y)


def _davis(fetch: Fetch) -> PublicDataset:
    files = (
        "drug-drug_similarities_2D",
        "drug-target_interaction_affinities_Kd__Davis_et_al.2011v1",
        "target-target_similarities_WS",
    )
    x, y, t = (np.loadtxt(fetch(f"pairwise/{file}.txt")) for file in files)
    return _record(x, y, t=t)


def _metz(fetch: Fetch) -> PublicDataset:
    found = _r_data(fetch("pairwise/metz_data.Rda"))
    x, t, cells = (np.asarray(found[f"metz_{k}"]) for k in ("drug_sim", "target_sim", "triplet"))
    y = np.full((len(x), len(t)), np.nan)
    y[tuple(cells[:, :2].astype(int).T - 1)] = cells[:, 2]
    return _record(x, y, t=t)


def _yamanishi(family: str) -> Callable[[Fetch], PublicDataset]:
    def read(fetch: Fetch) -> PublicDataset:
        y, x, t = (
            require("pandas", "data").read_csv(
                fetch(f"pairwise/{family}_{kind}.txt"), sep="\t", index_col=0
            )
            for kind in ("admat_dgc", "simmat_dg", "simmat_dc")
        )
        t = t.loc[y.columns, y.columns].to_numpy()
        return _record(x.loc[y.index, y.index], y, y.index, y.columns, t=t)

    return read


def _drug_target(fetch: Fetch) -> PublicDataset:
    found = _r_data(fetch("pairwise/drugtarget.rda"))
    return _record(
        found["targetSim"], found["drugTargetInteraction"], t=np.asarray(found["drugSim"])
    )


def _synthetic(name: str) -> Callable[[Fetch], PublicDataset]:
    return lambda fetch: _joined(read_table(fetch(f"multimodal/{name}.csv"), ["Y1", "Y2"]))


def _clus(stem: str, *parts: str) -> Callable[[Fetch], PublicDataset]:
    return _arff(*(f"hierarchical/{stem}{part}.arff" for part in parts))


_REGRESSION = {"andro": 6, "atp7d": 6, "edm": 2, "enb": 2, "oes97": 16, "osales": 12, "rf1": 8}
_REGRESSION |= {"scpf": 3, "sf1": 3, "sf2": 3, "slump": 3, "wq": 14}
_MULTILABEL = {
    "emotions": "Trohidis et al.",
    "scene": "Boutell et al.",
    "yeast": "Elisseeff and Weston",
    "birds": "Briggs et al.",
    "medical": "Pestian et al.",
    "enron": "UC Berkeley Enron Email Analysis Project",
    "bibtex": "Katakis, Tsoumakas and Vlahavas",
}
_MULAN = "Mulan; Spyromitros-Xioufis, Tsoumakas, Groves and Vlahavas 2016 credit its makers"
_KEPT = "as kept by C-HMCNN (Giunchiglia and Lukasiewicz 2020)"
_SETS: dict[str, tuple[Callable[[Fetch], PublicDataset], str]] = {
    **{n: (_arff(f"regression/{n}.arff", targets=k), _MULAN) for n, k in _REGRESSION.items()},
    **{
        name: (_synthetic(name), "Antonenko and Read, IDA 2022")
        for name in (f"Synth_{family:02}_{kind}" for family in range(1, 9) for kind in "ABCDE")
    },
    **{
        n: (
            _arff(
                f"multilabel/{n}-train.arff", f"multilabel/{n}-test.arff", xml=f"multilabel/{n}.xml"
            ),
            f"{makers}; Mulan's split",
        )
        for n, makers in _MULTILABEL.items()
    },
    **{n: (_arff(f"multilabel/{n}.arff"), "as kept by MEKA") for n in ("Music", "solar_flare")},
    **{
        n: (_clus(n, ".train", ".valid", ".test"), f"Vens et al. 2008, {_KEPT}")
        for n in ("cellcycle_FUN", "eisen_FUN", "spo_FUN", "eisen_GO")
    },
    "Enron_corr": (_clus("Enron_corr", "_trainvalid", "_test"), f"{_MULTILABEL['enron']}, {_KEPT}"),
    "ImCLEF07A": (_clus("ImCLEF07A", "_Train", "_Test"), f"Dimitrovski et al., {_KEPT}"),
    "yacon": (_yacon, "Manrique and Tasso, CIP, 2003; R package agricolae (de Mendiburu)"),
    "cell_cycle": (_cell_cycle, "Spellman et al. 1998, Lee et al. 2002; subset by Chun and Keleş"),
    "wind": (_wind, "Haslett and Raftery 1989"),
    "school": (_school, "Inner London Education Authority, as kept by MALSAR"),
    "davis": (_davis, "Davis et al. 2011; similarities by Pahikkala et al. 2015"),
    "metz": (_metz, "Metz et al. 2011"),
    **{family: (_yamanishi(family), "Yamanishi et al. 2008") for family in ("nr", "gpcr")},
    "drugtarget": (_drug_target, "R package xnet (Meys and Stock)"),
}
NAMES = tuple(_SETS)


def load(name: str, split: str | None = None, *, mirror: str = MIRROR) -> PublicDataset:
    """Read a public benchmark set, which is downloaded the first time.

    Files are kept in the folder that MTPJAX_DATA names, or else in the user's cache folder.

    Args:
        name: One of `NAMES`.
        split: "train" or "test" for only those rows of the standard split, or None for all rows.
        mirror: The address under which the files are found.

    Returns:
        A `Dataset` that also has its makers' `credit`. Where the set has them, `t` holds the
        targets' features or similarities, and `test` (n,) is True for the standard test rows.
        The x of bibtex, enron and medical is a SciPy `csr_array`.

    Example:
        >>> mtp.data.load("emotions", "train").y.shape  # doctest: +SKIP
        (391, 6)
    """
    if name not in _SETS:
        near = difflib.get_close_matches(name, NAMES, 5, 0.4)
        raise ValueError(f"There is no set named {name!r}. Near it are {near}; see data.NAMES.")
    if split not in (None, "train", "test"):
        raise ValueError(f"split must be 'train', 'test' or None; got {split!r}.")
    read, credit = _SETS[name]
    data = dataclasses.replace(read(lambda file: _fetch(file, mirror)), credit=credit)
    if split is None:
        return data
    if data.test is None:
        raise ValueError(f"{name} has no standard split; use cross_validate.")
    rows = data.test == (split == "test")
    return dataclasses.replace(data, x=data.x[rows], y=data.y[rows], test=data.test[rows])
