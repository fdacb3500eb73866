"""The command-line interface, and its agreement with the HTTP API and the Python library."""

import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import ystd
from results import read_worksheets
from samples import assert_results_match, simulate_students
from server_fixture import TRIAL_CSV
from ystd.cli.main import main
from ystd.http.examples import EXAMPLE_CSV, EXAMPLE_REQUESTS

COMMAND = [sys.executable, "-m", "ystd"]
FIT_ARGV = ["fit", str(TRIAL_CSV), "--formula", "passed ~ treat + pretest + site"]


@pytest.mark.parametrize("name", EXAMPLE_REQUESTS)
def test_cli_http_and_library_return_identical_json(server, name, tmp_path):
    options = dict(EXAMPLE_REQUESTS[name])
    data = [options.pop("columns")] if "columns" in options else []
    (request_path := tmp_path / "request.json").write_text(json.dumps(options))
    argv, stdin_text = (["-", "--options", request_path], EXAMPLE_CSV) if data else (["-"], json.dumps(options))
    process = subprocess.run([*COMMAND, name, *argv], input=stdin_text, capture_output=True, text=True, check=True)
    assert process.stderr == ""
    http_body = server.client.post(f"/v1/{name}", json=EXAMPLE_REQUESTS[name]).text
    assert process.stdout.strip() == http_body == getattr(ystd, name)(*data, **options).model_dump_json()


def test_flags_map_to_request_fields(capsys):
    flags = ["--reference", "site=west", "--conf-level", "0.9", "--robust", "--link", "probit", "--event", "no"]
    flags += ["--include", "diagnostics", "--include", "marginal_effects", "--predict", '{"at": {"treat": null}}']
    assert main([*FIT_ARGV, *flags]) == 0
    options = {"reference": {"site": "west"}, "conf_level": 0.9, "robust": True, "link": "probit", "event": "no"}
    expected = ystd.fit(
        TRIAL_CSV, FIT_ARGV[-1], include=["diagnostics", "marginal_effects"], predict={"at": {"treat": None}}, **options
    )
    assert capsys.readouterr().out.strip() == expected.model_dump_json()
    assert main(["simulate", "--n", "50", "--cutpoint", "-1", "1", "--replications", "2"]) == 0
    assert capsys.readouterr().out.strip() == ystd.simulate(n=50, cutpoint=[-1, 1], replications=2).model_dump_json()
    assert main(["compare", str(TRIAL_CSV), "--formula", "passed ~ treat", "--formula", FIT_ARGV[-1]]) == 0
    assert json.loads(capsys.readouterr().out)["tests"][0]["df"] == 4


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["fit", "absent.csv", "--formula", "y ~ x"], 1, "absent.csv"),
        ([*FIT_ARGV, "--output", "absent/out.json"], 1, "absent/out.json"),
        (["fit", str(TRIAL_CSV)], 2, "--formula"),
        ([*FIT_ARGV, "--link", "cloglog"], 2, "--link"),
        ([*FIT_ARGV, "-o", "report.PDF"], 2, "does not write .pdf"),
        ([*FIT_ARGV, "--table", "model"], 2, "--table"),
        ([*FIT_ARGV, "--conf-level", "95"], 3, "invalid_request"),
        ([*FIT_ARGV, "--cluster", "scool"], 3, "'school'"),
        (["fit", str(TRIAL_CSV), "--formula", "passed ~ site + school"], 4, "collinear"),
    ],
)
def test_errors_set_exit_status_and_message(argv, status, message):
    process = subprocess.run([*COMMAND, *argv], capture_output=True, text=True)
    assert (process.returncode, process.stdout, message in process.stderr) == (status, "", True)


def test_output_write_is_atomic_and_preserves_mode(tmp_path, monkeypatch):
    (output_path := tmp_path / "out.csv").write_text("before")
    output_path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        assert (main([*FIT_ARGV, "-o", str(output_path)]), output_path.read_text()) == (1, "before")
    assert main([*FIT_ARGV, "-o", str(output_path)]) == 0
    assert (output_path.read_text()[:14], output_path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (
        "term,estimate,",
        0o600,
        [output_path],
    )


def run_in_terminal(*argv):
    pty = pytest.importorskip("pty")
    master_fd, slave_fd = pty.openpty()
    process = subprocess.Popen([*COMMAND, *argv], stdout=slave_fd, stderr=slave_fd, env=os.environ | {"TERM": "xterm"})
    os.close(slave_fd)
    terminal_output = io.BytesIO()
    try:
        while chunk := os.read(master_fd, 65536):
            terminal_output.write(chunk)
    except OSError:
        pass  # On Linux, reading a closed pseudoterminal raises EIO instead of returning EOF.
    assert process.wait() == 0
    return terminal_output.getvalue().decode()


def test_terminal_output_has_table_and_progress_bar():
    terminal_output = run_in_terminal(*FIT_ARGV)
    assert (
        f"{ystd.fit(TRIAL_CSV, FIT_ARGV[-1]).coefficients[1].y_std:.3f}" in terminal_output,
        '"y_std"' in terminal_output,
    ) == (True, False)
    assert "100%" in run_in_terminal("simulate", "--replications", "20")


@pytest.mark.parametrize(
    ("argv", "redirection", "status", "message"),
    [
        (["standardize", "-"], "<&-", 1, "ystd: standard input: "),
        (FIT_ARGV, ">&-", 1, "ystd: standard output: "),
        (FIT_ARGV, ">/dev/full", 1, "ystd: output: "),
        ([*FIT_ARGV, "-o", "out.json"], "<&- >&- 2>&-", 0, ""),
        ([*FIT_ARGV, "--cluster", "absent"], "2>&-", 3, ""),
    ],
)
def test_closed_or_full_streams_set_exit_status(argv, redirection, status, message, tmp_path):
    shell_argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *argv]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    process = subprocess.run(shell_argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (status, "", bool(message))
    assert process.stderr.startswith(message)
    assert status or json.loads((tmp_path / "out.json").read_text())["sd_ystar"] > 1


@pytest.mark.parametrize("module", ["argparse", "pydantic_core", "numpy._core._multiarray_umath"])
def test_sigint_during_import_exits_without_traceback(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, about: event == "import" and about[0] == {module!r} and signal.raise_signal(2))
from ystd.cli.main import main
sys.exit(main({FIT_ARGV!r}))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "")


def test_error_messages_escape_control_characters(tmp_path):
    (options_path := tmp_path / "options.json").write_text(json.dumps({"\x1b[2J": 1}))
    for argv in (["--\x1b[2J"], ["--options", options_path], ["--options", "\x1b[2J"]):
        stderr = subprocess.run([*COMMAND, *FIT_ARGV, *argv], capture_output=True, text=True).stderr
        assert ("\x1b" in stderr, "\\x1b[2J" in stderr) == (False, True)


def test_version_flag_prints_version():
    assert (
        subprocess.run([*COMMAND, "--version"], capture_output=True, text=True).stdout == f"ystd {ystd.__version__}\n"
    )


def test_standardize_imports_no_heavy_library_except_numpy():
    script = "import sys; from ystd.cli.main import main; main(['standardize', '-']); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(EXAMPLE_REQUESTS["standardize"]),
        capture_output=True,
        text=True,
    )
    assert {"numpy", "pandas", "pyarrow", "statsmodels", "fastapi", "rich", "pydantic_settings"} & set(
        process.stdout.split()
    ) == {"numpy"}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--levels 4 3 2 1 --absorb site", {"levels": [4, 3, 2, 1], "absorb": "site"}),
        ("--strata site --cluster school --subset age>30", {"strata": "site", "cluster": "school", "subset": "age>30"}),
        ("--cluster school --cluster-method cr1", {"cluster": "school", "cluster_method": "cr1"}),
        ("--imputation copy", {"imputation": "copy"}),
        ("--trials pupils --outcome-unit percent", {"trials": "pupils", "outcome_unit": "percent"}),
        ("--missing-values --covariates code", {"missing_values": [], "covariates": "code"}),
    ],
)
def test_data_flags_match_library_options(flags, options, tmp_path, capsys):
    frame = simulate_students().assign(copy=[1, 2] * 300, pupils=50, code=[1, 2, 3, 2, 999] * 120)
    frame.to_csv(csv_path := tmp_path / "pupils.csv", index=False)
    outcome = "grade" if {"levels", "trials"} & options.keys() else "y"
    assert main(["experiment", str(csv_path), "--outcome", outcome, "--treatment", "treat", *flags.split()]) == 0
    assert capsys.readouterr().out.strip() == ystd.experiment(csv_path, outcome, "treat", **options).model_dump_json()


def test_output_extension_selects_xlsx_or_parquet(tmp_path):
    result = ystd.fit(TRIAL_CSV, FIT_ARGV[-1])
    assert main([*FIT_ARGV, "-o", str(tmp_path / "out.xlsx")]) == 0
    assert read_worksheets((tmp_path / "out.xlsx").read_bytes()) == read_worksheets(ystd.render(result, "xlsx"))
    assert main([*FIT_ARGV, "-o", str(tmp_path / "out.parquet"), "--table", "model"]) == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), result.to_frame("model"))


@pytest.mark.parametrize(
    "argv", [FIT_ARGV, ["studies", str(TRIAL_CSV.with_name("studies.csv"))]], ids=lambda words: words[0]
)
def test_parquet_directory_matches_csv(argv, tmp_path, capsys):
    frame = pd.read_csv(argv[1])
    frame[:4].to_parquet(tmp_path / "part-0.parquet", index=False)
    frame[4:].to_parquet(tmp_path / "part-1.parquet", index=False)
    results = []
    for path in (argv[1], str(tmp_path)):
        assert main([argv[0], path, *argv[2:]]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert_results_match(*results)


def test_output_symlink_to_input_is_rejected(tmp_path):
    (input_path := tmp_path / "mine.csv").write_bytes(TRIAL_CSV.read_bytes())
    (symlink_path := tmp_path / "link.csv").symlink_to(input_path)
    with pytest.raises(SystemExit, match="2"):
        main(["fit", str(input_path), *FIT_ARGV[2:], "-o", str(symlink_path)])
    assert input_path.read_bytes() == TRIAL_CSV.read_bytes()


def test_sheet_flag_with_json_request_is_rejected(tmp_path, capfd):
    (request_path := tmp_path / "request.json").write_text(json.dumps(EXAMPLE_REQUESTS["studies"]))
    assert (main(["studies", str(request_path), "--decimal", ","]), "/decimal" in capfd.readouterr().err) == (3, True)


def test_terminal_fit_shows_stages_and_escapes_csv_control_characters(tmp_path):
    (input_path := tmp_path / "data.csv").write_text(TRIAL_CSV.read_text().replace("north", "n\x1b[2Jorth"))
    terminal_output = run_in_terminal("fit", str(input_path), *FIT_ARGV[2:], "--format", "csv")
    assert all(f"fit: {stage}" in terminal_output for stage in ("reading", "fitting", "errors and effects"))
    assert ("\x1b[2J" in terminal_output, "site[n\\x1b[2Jorth]" in terminal_output) == (False, True)
