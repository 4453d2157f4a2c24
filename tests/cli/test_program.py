import json
import subprocess
import sys

import pytest

from swiftdask.cli import main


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


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info absent.csv", "absent.csv is not a file that exists"),
        ("info events.csv", "needs --modes"),
        ("info events.csv --modes patient,medicine", "no column 'medicine'"),
        ("info events.csv --modes patient,drug --value dose", "--decimal ','"),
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
