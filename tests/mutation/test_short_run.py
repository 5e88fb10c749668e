import os
import subprocess
import sys

from tests.support.tools import ROOT

RULE = """
LIMIT = 3
def is_full(count, paused):
    while count < 0:
        count += 1
    return count >= LIMIT or paused
"""
TESTS = """
from rule import is_full
def test_it():
    assert is_full(3, False) and not is_full(-1, False)
"""
LIST = """
["rule.py"]
tests = ["test_rule.py"]
["rule.py".survivors]
"LIMIT: 4 for 3 in LIMIT = 3" = "It is killed"
"is_full: count < 0 -> count <= 0" = "It survives"
"is_full: gone" = "There is none"
"""


def mutate(*arguments, cwd=ROOT):
    argv, env = [sys.executable, "-m", "tests.mutation", *arguments], {"PYTHONPATH": str(ROOT)}
    return subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def test_a_few_mutants_of_the_landing_rules_are_killed(private_machine):
    ended = mutate("--sample=20", "--seed=1", "landing/rules")
    assert ended.returncode == 0 and "20 mutants" in ended.stdout, ended.stdout + ended.stderr


def test_an_unexplained_survivor_fails_and_so_does_a_stale_explanation(private_machine, tmp_path):
    for name, text in {"rule.py": RULE, "test_rule.py": TESTS, "rules.toml": LIST}.items():
        (tmp_path / name).write_text(text)
    ended = mutate("--rules=rules.toml", cwd=tmp_path)
    assert ended.returncode == 1
    assert ended.stdout.split("\n")[:-1] == [
        "",
        "rule.py: explained, but there is no such mutant: is_full: gone",
        "rule.py:2: explained, but killed: LIMIT: 4 for 3 in LIMIT = 3",
        "rule.py:4: survives: is_full: 1 for 0 in count < 0",
        "rule.py:5: survives: is_full: 2 for 1 in count += 1",
        "rule.py:6: survives: is_full: without or paused",
        "rule.py: 5 of 9 killed",
        "9 mutants: 5 killed, 4 alive",
    ]
