import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from swiftdask.cli import main
from tests.fixtures.daemons import Cluster, environment, until


def test_help_imports_no_numerical_library():
    code = (
        "import sys; from swiftdask.cli import main\n"
        "for name in [[], *([name] for name in main.list_commands(None))]:\n"
        "    main([*name, '--help'], standalone_mode=False)\n"
        "sys.exit(', '.join({'numpy', 'pandas', 'pyarrow', 'dask', 'numba'} & sys.modules.keys()) or 0)"
    )
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert all(f"\n  {name} " in finished.stdout for name in main.list_commands(None))


def test_info_prints_json_alone_on_standard_output(run, saved):
    saved("patient,drug,dose\na,x,1\na,x,2\nb,y,4\n,y,8\n")
    result = run("info events.csv --modes patient,drug --value dose --json")
    expected = {"shape": [2, 2], "nnz": 2, "sum": 7, "modes": ["patient", "drug"], "empty_keys": 1}
    assert expected.items() <= json.loads(result.stdout).items()
    assert result.stderr == "Warning: Left out 1 of 4 rows for an empty patient or drug.\n"


def test_info_shows_labels_without_their_control_characters(run, saved):
    saved("patient\tdrug\na\t\x1b]0;x\x07\nb\ty\nb\ty\n")
    assert r"\x1b]0;x\x07, y" in run("info events.csv --modes patient,drug --separator tab").stdout
    assert run("info events.csv --modes patient,drug --min-count drug=2").stdout.startswith("2 x 1, with 1 ")


def test_info_accounts_for_every_row(run, saved):
    saved("patient,drug,dose\na,x,1\na,x,2\nb,y,4\n,y,8\n")
    lines = run("info events.csv --modes patient,drug --value dose").stdout.splitlines()
    assert lines[3:5] == ["Rows read: 4, with a sum of 15", "Rows kept: 3, with a sum of 7"]
    assert lines[5].endswith(": 1, with a sum of 8")


@pytest.mark.parametrize(
    ("options", "shape", "total"),
    [
        ("--sel patient=a", [1, 3, 4], 2),
        ("""--sel 'drug="x, y"' --sel drug=z""", [3, 2, 4], 3),
        ("--sel patient=@index.csv", [2, 3, 4], 3),
        ("--origin index.csv --window -2,0 --sel patient=a,b", [2, 2, 2], 2),
        ("--split drug=, --sel drug=y", [3, 1, 4], 2),
    ],
)
def test_reading_options_reach_the_reader(run, saved, options, shape, total):
    saved('patient,drug,day\na,"x, y",2024-01-05\na,w,2024-03-05\nb,z,2024-03-09\nc,"x, y",2024-04-01')
    saved("day,patient\n2024-03-01,a\n2024-04-20,b\n", "index.csv")
    facts = json.loads(run(f"info events.csv --modes patient,drug,day:month {options} --json").stdout)
    assert (facts["shape"], facts["sum"]) == (shape, total)


def test_a_store_keeps_its_exposure_and_takes_new_samples(run, saved):
    for member, (start, end) in {"a": (1, 2), "b": (2, 3)}.items():
        saved(f"member,code,month\n{member},x,{start}\n{member},y,{end}\n", f"{member}.csv")
        saved(f"member,start,end\n{member},{start},{end}\n", f"{member}-spans.csv")
    run("ingest a.csv --modes member,code,month --observed a-spans.csv -o x.zarr")
    described = run("ingest b.csv --observed b-spans.csv --append -o x.zarr").stdout
    assert described.startswith("2 x 2 x 3, with 4 nonzeros")
    assert "by member, month, and its mean over all cells is 0.667" in described
    assert "one of them" in run("ingest b.csv --append --force -o x.zarr", status=2).stderr


def test_sigterm_leaves_nothing_staged(run, saved):
    saved("patient,drug\na,x\n")
    # The pause holds the ingest at its last step, with everything staged.
    code = (
        "import pathlib, time; from swiftdask.cli import main\n"
        "from swiftdask.io.stores.archive import Draft\n"
        "Draft.commit = lambda *_: (pathlib.Path('paused').touch(), time.sleep(100))\n"
        "main('ingest events.csv --modes patient,drug -o x.zarr'.split())"
    )
    with subprocess.Popen([sys.executable, "-c", code], env=environment(), stderr=subprocess.PIPE) as process:
        until(lambda: Path("paused").exists() or process.poll() is not None)
        process.terminate()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == -signal.SIGTERM
    assert not Path("x.zarr").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info absent.csv", "absent.csv is not a file that exists"),
        ("info events.csv", "(--modes)"),
        ("info events.csv --modes patient,medicine", "no column 'medicine'"),
        ("info events.csv --modes patient,drug --value dose", "(--decimal)"),
        ("info events.csv --modes patient,time:day", "--date-format"),
        ("info events.csv --modes patient,drug --min-count few", "MODE=NUMBER"),
        ("info events.csv --modes patient,drug --encoding klingon", "no encoding 'klingon'"),
        ("info x.tns", "--index-base 1"),
        ("info x.tns --index-base 1 --value dose", "value applies to tables"),
        ("info .", "is a folder"),
        ("fold", "No such command"),
    ],
)
def test_a_mistake_gets_a_short_message_and_status_2(run, saved, line, message):
    saved("patient;drug;dose;time\na;x;1.250;01/02/2024\n")
    saved("sptensor\n2\n5 5\n1\n2 3 1.0\n", "x.tns")
    result = run(line, status=2)
    assert message in result.stderr
    assert not result.stdout


def test_debug_lets_the_error_through(run):
    with pytest.raises(ValueError, match=r"absent\.csv"):
        run("--debug info absent.csv")


def test_a_scheduler_that_is_lost_gives_a_message_and_leaves_nothing(run, saved, tmp_path):
    saved("patient,drug\na,x\n")
    variables = environment(DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="2s")
    with Cluster(tmp_path) as cluster:
        scheduler = cluster.start_scheduler()
        cluster.connect().close()
        line = f"-m swiftdask ingest events.csv --modes patient,drug -o x.zarr --scheduler {cluster.address}"
        options = {"env": variables, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, *line.split()], **options) as process:
            assert any("no workers" in message for message in process.stderr)
            scheduler.kill()
            said = process.stderr.read()
    assert process.returncode == 1
    assert "scheduler" in said.splitlines()[-1]
    assert "Traceback" not in said
    assert not Path("x.zarr").exists()


def test_tables_given_by_part_to_a_fit_are_sent_to_stack(run, saved):
    saved("patient,drug\na,x\n")
    assert "give those to stack" in run("fit a=events.csv b=events.csv --rank 1 -o m.zarr", status=2).stderr
