"""Plants faults in the pure rules, and fails if the tests miss one that is not explained.

Usage: python -m tests.mutation [--sample N --seed N] [--again] [PART OF A MODULE'S PATH]...
"""

import argparse
import ast
import json
import random
import sys
import tomllib
from pathlib import Path

# Loaded once, for all forks. Nothing of gtd may be: a mutant has to get there first.
import hypothesis.strategies  # noqa: F401

from tests.mutation import trials
from tests.mutation.mutants import mutants_of
from tests.support import sandbox

_RULES = Path(__file__).with_name("rules.toml")
_MISSED = Path(".pytest_cache/missed-mutants.json")


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parser.add_argument("--rules", type=Path, default=_RULES)
    parser.add_argument("--sample", type=int, help="try only this many in each module")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--again", action="store_true", help="try only those missed last time")
    return parser.parse_args()


def _try_module(path, rule, asked, missed_before):
    """Returns how many were tried, how many survive, and the names of those at fault."""
    tree = ast.parse(Path(path).read_text())
    mutants, explained = mutants_of(tree, rule.get("without", ())), rule.get("survivors", {})
    gone = explained.keys() - {mutant.name for mutant in mutants}
    if asked.again:
        mutants = [mutant for mutant in mutants if mutant.name in missed_before]
    if asked.sample:
        mutants = random.Random(asked.seed).sample(mutants, min(asked.sample, len(mutants)))
    alive = set(trials.survivors(path, tree, mutants, rule["tests"]))
    faults = sorted(gone)
    for name in faults:
        print(f"{path}: explained, but there is no such mutant: {name}")
    for mutant in mutants:
        if (mutant.name in alive) != (mutant.name in explained):
            verdict = "survives" if mutant.name in alive else "explained, but killed"
            print(f"{path}:{mutant.old.lineno}: {verdict}: {mutant.name}")
            faults.append(mutant.name)
    print(f"{path}: {len(mutants) - len(alive)} of {len(mutants)} killed", flush=True)
    return len(mutants), len(alive), faults


def main():
    sandbox.enter()
    asked = _arguments()
    rules = tomllib.loads(asked.rules.read_text())
    paths = [path for path in rules if any(part in path for part in asked.parts)]
    if not paths:
        sys.exit(f"{asked.rules} has no such module")
    missed = json.loads(_MISSED.read_text()) if _MISSED.exists() else {}
    tried = alive = faults = 0
    for path in paths:
        mutants, survivors, names = _try_module(path, rules[path], asked, missed.get(path, ()))
        tried, alive, faults = tried + mutants, alive + survivors, faults + len(names)
        if not asked.sample:
            missed[path] = names
            _MISSED.parent.mkdir(exist_ok=True)
            _MISSED.write_text(json.dumps(missed))
    print(f"{tried} mutants: {tried - alive} killed, {alive} alive")
    if faults:
        sys.exit(
            f"{faults} to mend: kill each survivor with a test, or explain it in {asked.rules}"
        )


if __name__ == "__main__":
    main()
