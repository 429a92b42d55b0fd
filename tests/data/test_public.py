import csv
import http.server
import threading

import numpy as np
import pytest

import mtpjax as mtp


@pytest.fixture
def mirror(public, tmp_path, monkeypatch):
    """A server on loopback that has enb whole and edm damaged, and an empty cache."""
    with open(public / "MANIFEST.csv") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    files = {
        "/{github_repo}/{commit}/{path}".format(**rows[name]): (public / name).read_bytes()[:end]
        for name, end in (("regression/enb.arff", None), ("regression/edm.arff", -9))
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.pop(self.path, b""))  # each file is served once

    monkeypatch.setenv("MTPJAX_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_set_is_fetched_once_and_checked(mirror, tmp_path):
    for _ in range(2):
        assert mtp.data.load("enb", mirror=mirror).y.shape == (768, 2)
    with pytest.raises(ValueError, match="SHA256"):
        mtp.data.load("edm", mirror=mirror)
    with pytest.raises(OSError, match=r"wq\.arff .* Save that file as .*wq\.arff"):
        mtp.data.load("wq", mirror=mirror)
    assert [path.name for path in tmp_path.rglob("*.arff")] == ["enb.arff"]


def test_every_set_loads(public):
    sets = {name: mtp.data.load(name) for name in mtp.data.NAMES}
    for data in sets.values():
        assert data.x.shape == (len(data.y), len(data.feature_names))
        assert data.y.shape[1] == len(data.target_names)
        assert data.credit
    assert sets["davis"].y.shape == (68, 442) and sets["davis"].t.shape == (442, 442)
    assert np.isfinite(sets["metz"].y).sum() == 93_356
    assert np.isfinite(sets["school"].y).sum(1).tolist() == [1] * 15_362
    assert sets["wind"].t[sets["wind"].target_names.index("VAL")] == pytest.approx(
        [51.933, -10.25], 1e-4
    )
    assert len(mtp.data.load("yeast", "test").x) == 917
    assert sets["bibtex"].x.format == "csr" and sets["bibtex"].x.shape == (7395, 1836)
    medical = mtp.data.read_arff(public / "multilabel/medical-test.arff", sparse=False)
    np.testing.assert_array_equal(mtp.data.load("medical", "test").x.toarray(), medical.x)
    with pytest.raises(ValueError, match="emotions"):
        mtp.data.load("emotion")
