"""The product as installed by someone who has no checkout."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def call(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_a_wheel_and_a_git_install_each_run_the_demo(tmp_path):
    call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT, cwd=tmp_path)
    call(sys.executable, "-m", "venv", tmp_path / "venv", cwd=tmp_path)
    install = [tmp_path / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt"]
    # A project's own `app` must not get in the way.
    (tmp_path / "app.py").write_text("raise SystemExit('the wrong app')")
    for source in (*(tmp_path / "dist").glob("*.whl"), f"git+file://{ROOT}"):
        call(*install, source, cwd=tmp_path)
        answer = json.loads(call(tmp_path / "venv/bin/mhrisk", "demo", "--once", cwd=tmp_path))
        assert answer["simulated"]
        assert 0 < answer["predictions"][0]["risk_score"] < 1
        assert len(answer["predictions"][0]["contributions"]) == 5
        call(tmp_path / "venv/bin/pip", "uninstall", "--yes", "mhrisk", cwd=tmp_path)
