import subprocess
import sys
from pathlib import Path


def steady(*arguments):
    argv = [sys.executable, "-m", "tests.steady", *map(str, arguments)]
    return subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_each_run_has_the_load_beside_it():
    siblings = "import psutil; print(len(psutil.Process().parent().children()) - 1, 'beside me')"
    ended = steady("--times=2", "--load=3", "--", sys.executable, "-c", siblings)
    assert ended.returncode == 0
    assert ended.stdout.count("3 beside me") == ended.stdout.count("passed") == 2


def test_the_first_failure_ends_it(tmp_path):
    ended = steady("--load=0", "mkdir", tmp_path / "only once")
    assert ended.returncode == 1
    assert ended.stdout.count("passed") == 1
    assert ended.stderr.endswith("Run 2 of 10 failed.\n")
