"""Finding and fetching releases, by the user's own settings for pip."""

import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.version import Version

from hlo_lit._base.errors import SetupError
from hlo_lit._builds import package_index, store
from hlo_lit.tools import main
from hlo_lit.tools._invoke import builds


def test_releases_are_listed_from_the_users_index(index):
    assert package_index.releases(Version("0.7.1"), None) == ["0.8.0", "0.9.0", "0.9.0.1", "0.10.0"]
    assert package_index.releases(Version("0.9"), Version("0.9.5")) == ["0.9.0", "0.9.0.1"]
    assert package_index.releases(Version("0.11"), None) == []


@pytest.mark.parametrize(
    ("setting", "status"), [("INDEX_URL", 401), ("INDEX_URL", 403), ("EXTRA_INDEX_URL", 401)]
)
def test_an_index_that_refuses_is_not_said_to_lack_a_release(served, monkeypatch, setting, status):
    monkeypatch.setenv(f"PIP_{setting}", f"{served()}/{status}")
    with pytest.raises(SetupError, match=f"^the package index refuses access; .* \\(?{status} "):
        package_index.newest("jaxlib", ">=1")
    assert "refuses access" in builds.problem_with("0.10.1", ["cuda"])


def test_an_index_that_does_not_answer_is_reported(served, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(SetupError, match=r"^the package index does not answer; .*refused"):
            package_index.newest("jaxlib", "")


def test_pips_no_index_leaves_only_its_links(served, monkeypatch, tmp_path):
    (links := tmp_path / "links").mkdir()
    shutil.copy(tmp_path / "simple/jaxlib/jaxlib-0.8.0-py3-none-any.whl", links)
    monkeypatch.setenv("PIP_INDEX_URL", f"{served()}/simple")
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))
    assert package_index.newest("jaxlib", "") == "0.10.0"
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    assert package_index.releases(Version("0.7.1"), None) == ["0.8.0"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize("setting", ["cert = {}/cert.pem", "trusted-host = 127.0.0.1"])
def test_pips_trust_in_an_index_is_shared(served, monkeypatch, tmp_path, setting):
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=index "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    monkeypatch.setenv("PIP_INDEX_URL", f"{served(context)}/simple")
    with pytest.raises(SetupError, match=r"does not answer; .*invalid peer certificate"):
        package_index.newest("jaxlib", "")
    with (tmp_path / "pip.conf").open("a") as file:
        file.write(setting.format(tmp_path))
    assert package_index.newest("jaxlib", "") == "0.10.0"


def test_installs_side_by_side_leave_one_whole_wheel(served, installed, monkeypatch, capfd):
    monkeypatch.setenv("PIP_INDEX_URL", f"{served()}/simple")
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: builds.problem_with("0.8.0", ()), range(2)))
    assert all(each.startswith("cannot be driven") for each in results)
    assert capfd.readouterr().err.count("installing jaxlib 0.8.0") == 1
    assert installed() == ["jaxlib-0.8.0"]
    assert not list(store.folder().glob("draft-*"))
    with pytest.raises(SystemExit):
        main(["releases", "--clear-cache"])
    assert list(store.folder().iterdir()) == []


def test_a_release_with_no_plugin_gets_the_newest_before_it(installed, hlo_lit, add_file):
    errors = hlo_lit("diff", add_file, "--release=0.10.0", "--", "--target=mi300").stderr
    assert "jax-rocm7-pjrt 0.9.0.post1 has no compiler" in errors
    assert installed() == ["jax_rocm7_pjrt-0.9.0.post1"]


def test_a_release_before_the_first_plugin_is_refused(installed, hlo_lit, add_file):
    done = hlo_lit("diff", add_file, "--against=0.7.0", "--", "--platform=cuda")
    assert done.returncode == 2
    assert "0.7.0 has no CUDA plugin of its own, nor has any earlier release" in done.stderr
    assert installed() == []
