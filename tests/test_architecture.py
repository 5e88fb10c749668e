"""What docs/architecture.md says about the source, and the workflow that tests it."""

import re
import subprocess

from tests.support.tools import ROOT, require

PAGE = (ROOT / "docs/architecture.md").read_text()
SOURCES = [*ROOT.glob("gtd/**/*.py"), *ROOT.glob("gtctl/*.py")]


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"`((?:gtd|gtctl|tests|tools)/[\w/.]*)`", PAGE)
    assert len(named) > 30
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_no_rule_asks_for_a_runtime_by_its_name():
    by_name = re.compile(
        r"""runtime(\.name)? (==|!=|in|not in) \(?["']|runtimes\.(claude|command)"""
    )
    outside = [path for path in SOURCES if "runtimes" not in path.relative_to(ROOT).parts]
    assert len(outside) > 100
    assert [path for path in outside if by_name.search(path.read_text())] == []


def files_with(pattern):
    found = (path for path in SOURCES if re.search(pattern, path.read_text()))
    return {str(path.relative_to(ROOT)) for path in found}


def test_only_the_system_package_knows_the_operating_system():
    asks = r"sys\.platform|os\.uname|import platform|psutil\.[A-Z]{3,}\b|ctypes"
    asks += r"|hasattr\(os|system\.(linux|macos|portable)"
    assert {name.rpartition("/")[0] for name in files_with(asks)} == {"gtd/base/system"}
    assert files_with(r"""["']/(proc|sys)\b|prctl""") == {
        "gtd/base/system/linux.py",
        "gtd/sandbox/bubblewrap.py",
    }


def test_nothing_goes_around_the_system_package_for_what_a_mac_does_otherwise():
    assert files_with(r"os\.f(data)?sync") == {
        f"gtd/base/system/{n}.py" for n in ("contract", "macos")
    }
    assert files_with(r"\.environ\(\)") == {"gtd/host/processes.py"}
    # The last execs at once, unless one of the others has forked it. Those ask `may_fork`.
    forks = {"gtd/daemon/main.py", "gtd/daemon/forks.py", "gtd/keeper/spawner.py"}
    forks.add("gtd/keeper/terminal.py")
    assert files_with(r"os\.fork|multiprocessing") == forks


def test_actionlint_accepts_the_workflow():
    require("actionlint")
    workflow = ROOT / ".github/workflows/test.yml"
    ended = subprocess.run(["actionlint", workflow], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout + ended.stderr) == (0, "")
