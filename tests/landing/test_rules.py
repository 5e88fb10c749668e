"""What to test, land or send back next. A tree is the set of its changes' names."""

from itertools import combinations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.landing import rules
from gtd.landing.messages import compose
from gtd.landing.rules import Blame, Land, TargetFails, Trial, next_step
from gtd.store.model import Item
from tests.support.scenes import quick

TREES = ["0", "1", "2", "3", "4"]


def trials_of(text):
    """As in "4- 2+": the tree 4 has failed, and then the tree 2 has passed."""
    return [Trial(word[0], "" if word[1] == "+" else "failed") for word in text.split()]


@pytest.mark.parametrize(
    ("so_far", "then"),
    [
        ("", "Test 4"),
        ("4+", "Land 4"),
        ("4-", "Test 2"),
        ("4- 2+", "Land 2"),
        ("4- 2-", "Test 1"),
        ("4- 2- 1-", "Test 0"),
        ("0+ 1-", "Test 0"),
        ("1- 0+", "Test 1"),
        ("1- 0+ 1+", "Land 1"),
        ("1- 0+ 1-", "Blame"),
        ("1- 0-", "Test 0"),
        ("1- 0- 0+", "Test 4"),
        ("1- 0- 0-", "TargetFails"),
        ("0- 0-", "Test 1"),
        ("0- 0- 1+", "Land 1"),
        ("1- 0- 0- 0+ 1-", "Test 0"),
        ("1+ 3+", "Land 3"),
        ("0- 0+ 4- 0- 0+", "Test 4"),
        ("0- 4- 0+", "Test 2"),
        ("1- 0+ 2-", "Test 1"),
    ],
)
def test_the_next_step(so_far, then):
    step = next_step(TREES, trials_of(so_far), 0.0)
    size = f" {step.size}" if hasattr(step, "size") else ""
    assert type(step).__name__ + size == then


@pytest.mark.parametrize("trees", [TREES, ["0"]])
def test_a_failing_target_is_tried_again_ten_minutes_after_its_last_trial(trees):
    trials = [Trial("1", "failed"), *(Trial("0", "failed", wall=wall) for wall in (1, 2, 3, 100))]
    assert next_step(trees, trials, 699.9) == TargetFails(trials[-1])
    assert next_step(trees, trials, 700) == rules.Test(0)
    assert next_step(trees, trials_of("1- 0- 0-"), 600) == rules.Test(0)


def test_a_change_is_blamed_with_its_last_trial():
    trials = [replace(trial, wall=n) for n, trial in enumerate(trials_of("1- 1- 1- 0+ 1-"))]
    blame = next_step(TREES, trials, 0.0)
    assert blame == Blame(trials[-1]) and blame.trial.started


@pytest.mark.parametrize(("so_far", "keeps"), [("1-", 0), ("1- 2+ 1-", 1), ("1- 1+ 1-", 0)])
def test_a_tree_keeps_failing_from_its_second_failure_in_a_row(so_far, keeps):
    assert rules.keeps_failing("1", trials_of(so_far)) == keeps


def night(count, passes, batch=8):
    """Returns each state of the target, those that were blamed, and the number of trials."""
    waiting, states, blamed, trials = list(range(count)), [frozenset()], [], []
    while waiting:
        sets = [states[-1] | {*waiting[:n]} for n in range(min(batch, len(waiting)) + 1)]
        trees = [str(sorted(each)) for each in sets]
        match next_step(trees, trials, len(trials) * rules.RETRY_TARGET):
            case Land(size):
                states.append(sets[size])
                del waiting[:size]
            case Blame():
                blamed.append(waiting.pop(0))
            case TargetFails():
                pytest.fail("time has passed, so it should be tried again")
            case (size,):
                failure = "" if passes(sets[size]) else "failed"
                trials.append(
                    Trial(trees[size], failure, wall=(len(trials) - 1) * rules.RETRY_TARGET)
                )
        assert len(trials) < 100 * count
    return states, blamed, len(trials)


def test_sixty_four_items_need_few_trials_wherever_three_bad_ones_are():
    assert night(64, lambda _: True)[2] == 8
    for bad in Random(1).sample(list(combinations(range(64), 3)), 60):
        _, blamed, trials = night(64, lambda tree, bad=bad: tree.isdisjoint(bad))
        assert blamed == list(bad) and trials <= 28


@quick
@given(
    st.lists(st.frozensets(st.integers(0, 19), min_size=1, max_size=2), max_size=5),
    st.integers(1, 9),
    st.integers(0, 1000),
)
def test_only_what_has_passed_lands_and_one_flake_blames_nobody(bad_together, batch, seed):
    random, flaked = Random(seed), set()

    def is_sound(tree):
        return not any(bad <= tree for bad in bad_together)

    def passes(tree):
        if tree not in flaked and random.random() < 0.2:
            flaked.add(tree)
            return False
        return is_sound(tree)

    states, blamed, _ = night(20, passes, batch)
    assert all(map(is_sound, states))
    assert sorted([*states[-1], *blamed]) == list(range(20))
    assert not any(is_sound(states[-1] | {item}) for item in blamed)


@pytest.mark.parametrize(
    "path",
    ["tests/a.py", "a/test_b.py", "a_test.go", "src/a.test.ts", "a.spec.js", "CartTest.java"],
)
def test_test_files_are_known_by_their_names(path):
    assert rules.is_test_file(path)
    assert not any(map(rules.is_test_file, ["latest.py", "contest/a.py", "src/Attest.java", ""]))


def test_a_message_is_the_agents_own_or_made_of_task_and_summary():
    item = Item(
        "shop-1", "shop", "# Add a cart.\nWith totals", branch="gtd/shop-1", summary="It sums."
    )
    assert compose(item, ["feat: cart\n\nWhy"], "squash") == ["feat: cart\n\nWhy"]
    body = "\n\nIt sums.\n\n- feat: a\n- fix: b"
    assert compose(item, ["feat: a", "fix: b"], "squash") == [f"Add a cart{body}", f"feat: a{body}"]
    assert compose(item, ["feat: a"], "merge")[0] == "Merge gtd/shop-1: Add a cart\n\nIt sums."
    again = replace(item, sent_back=1)
    assert compose(again, ["Resolve it"], "squash")[0] == "Add a cart\n\nIt sums.\n\n- Resolve it"
