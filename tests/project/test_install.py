"""Tests that the package fits a model outside the checkout when installed from a wheel or a Git URL."""

import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

import ystd
from server_fixture import ROOT, TRIAL_CSV, serve

pytestmark = pytest.mark.slow

FORMULA = "passed ~ treat + pretest + site"


def run_command(*argv, cwd):
    process = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(source_directory):
    run_command(find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=source_directory)
    return next(source_directory.glob("dist/*.whl"))


def create_git_repository(source_directory):
    """Commit `source_directory` to a new repository and return its `git+file://` URL."""
    run_command("git", "init", cwd=source_directory)
    run_command("git", "add", ".", cwd=source_directory)
    git_options = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    run_command("git", *git_options, "commit", "--message", "Copy the sources", cwd=source_directory)
    return f"git+{source_directory.as_uri()}"


def list_package_files(package_directory):
    return {
        path.relative_to(package_directory)
        for path in package_directory.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


@pytest.mark.parametrize("distribution", [build_wheel, create_git_repository])
def test_installed_package_runs_cli_and_server(distribution, tmp_path, monkeypatch):
    source_directory = tmp_path / "source"
    venv_directory = tmp_path / "environment"
    shutil.copytree(
        ROOT / "service", source_directory / "service", ignore=shutil.ignore_patterns("__pycache__", ".DS_Store")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source_directory)
    expected_files = list_package_files(source_directory / "service" / "ystd")
    run_command(find_uv_bin(), "venv", "--python", sys.executable, venv_directory, cwd=tmp_path)
    install_options = "--python", venv_directory, "--constraint", ROOT / "requirements" / "runtime.txt"
    run_command(find_uv_bin(), "pip", "install", *install_options, distribution(source_directory), cwd=tmp_path)
    shutil.rmtree(source_directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    (package_directory,) = venv_directory.glob("lib/*/site-packages/ystd")
    assert list_package_files(package_directory) == expected_files
    assert (package_directory / "py.typed").exists()

    executable = venv_directory / "bin" / "ystd"
    expected_sd = pytest.approx(ystd.fit(TRIAL_CSV, FORMULA).sd_ystar, rel=1e-9)
    assert (
        json.loads(run_command(executable, "fit", TRIAL_CSV, "--formula", FORMULA, cwd=tmp_path))["sd_ystar"]
        == expected_sd
    )
    with serve(command=[executable]) as server:
        form = {"files": {"file": TRIAL_CSV.read_bytes()}, "data": {"options": json.dumps({"formula": FORMULA})}}
        assert server.client.post("/v1/fit/upload", **form).json()["sd_ystar"] == expected_sd
        assert server.client.post("/v1/fit/upload?format=html", **form).status_code == 200
        assert server.client.get("/docs").status_code == 200
