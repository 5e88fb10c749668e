"""Where an item starts that follows several others, while some of those land."""

import random

import pytest

from gtd.api import landing
from gtd.work import items, lineage
from tests.support.landing import Yard

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("land", ["base", "branch"])
def test_a_chain_goes_on_while_its_first_items_land(bench, land):
    yard = Yard(bench, land=land)
    first = yard.finish(shared="1", other="1")
    second = yard.begin(after=[first], shared="2")
    yard.refine()
    side = yard.finish(other="2")
    yard.refine()
    yard.enqueue(second)
    third = yard.finish(after=[second, yard.finish(more="1")], shared="3")
    assert (yard.worktree(third) / "other").read_text() == "2"
    assert yard.refine() == [] and all(yard.item(item).landed for item in (side, second, third))


def test_work_goes_on_above_a_held_item_while_all_around_it_lands(bench):
    """Each item rewrites files, and follows those that last did. So no conflict is real."""
    yard, dice = (
        Yard(bench, land="base", protected=["held"]),
        random.Random(0),
    )
    last, contents = {}, {}
    for number in range(14):
        names = dice.sample("abcdef", 2)
        after = sorted({last[name] for name in names if name in last})
        item = yard.begin(
            after=after, **dict.fromkeys(names + ["held"] * (number == 7), str(number))
        )
        for name in set(names) & set(contents):
            assert yard.git(yard.worktree(item), "show", f"HEAD~:{name}") == contents[name]
        last |= dict.fromkeys(names, yard.enqueue(item))
        contents |= dict.fromkeys(names, str(number))
        if dice.random() < 0.4:
            yard.refine()
    assert yard.item("shop-8").held_for and yard.item("shop-1").landed


def test_followed_items_may_both_add_to_a_union_file(bench):
    yard = Yard(bench, files={"NEWS": "old\n"}, land="base", union=["NEWS"])
    both = [yard.finish(NEWS="old\none\n"), yard.finish(NEWS="old\ntwo\n")]
    news = yard.worktree(yard.begin(after=both, more="1")) / "NEWS"
    assert news.read_text() == "old\none\ntwo\n"


def test_an_item_that_lands_while_its_follower_is_prepared_counts_once(bench):
    yard = Yard(bench, land="base")
    first = yard.finish(shared="1")
    second = yard.finish(after=[first], shared="2")
    after = [yard.begin(after=[second], shared="3"), yard.finish(other="1")]
    ancestors = [
        lineage.Ancestor(i, bench.start_of(i), f"gtd/{i}") for i in (first, second, *after)
    ]
    yard.refine()
    assert (bench.prepare("last", after, ancestors=ancestors) / "shared").read_text() == "3"


def test_a_commit_on_a_landed_branch_stays_with_the_work_that_is_built_on_it(bench):
    yard = Yard(bench, land="base")
    first = yard.finish(first="1")
    bench.commit(yard.worktree(first), late="1")
    second = yard.begin(after=[first], second="1")
    late = yard.git(yard.worktree(first), "rev-parse", "HEAD")
    yard.git(yard.worktree(first), "reset", "-q", "--hard", "HEAD~")
    yard.refine()
    yard.git(bench.repo, "update-ref", f"refs/heads/gtd/{first}", late)
    third = yard.begin(after=[yard.enqueue(second), yard.finish(more="1")], third="1")
    assert yard.item(first).landed and (yard.worktree(third) / "late").exists()


def test_a_file_that_landed_work_has_deleted_stays_away_before_the_store_knows(bench):
    yard = Yard(bench, land="base", protected=["held"])
    first = yard.finish(gone="1")
    after = [yard.finish(after=[first], gone=None, b="1"), yard.finish(after=[first], held="1")]
    ancestors = lineage.of(yard.context().store, [*map(yard.item, after)])
    yard.refine()
    tree = bench.prepare("last", after, ancestors=ancestors)
    assert (tree / "held").exists() and not (tree / "gone").exists()


def test_a_squash_by_hand_counts_before_gtd_has_noticed_it(bench):
    yard = Yard(bench, land="off")
    first = yard.finish(shared="1", gone="1")
    second = yard.finish(after=[first], shared="2", gone=None)
    bench.squash(first)
    tree = yard.worktree(yard.begin(after=[first, second], more="1"))
    assert (tree / "shared").read_text() == "2" and not (tree / "gone").exists()


def test_reverted_work_does_not_come_back(bench):
    yard = Yard(bench, land="base", land_style="merge", protected=["held"])
    held, first = yard.finish(held="1"), yard.finish(first="1")
    second = yard.finish(after=[first], second="1")
    yard.refine()
    landing.revert(yard.context(), first, print, dry_run=False)
    tree = yard.worktree(yard.begin(after=[yard.finish(after=[second], c="1"), held], more="1"))
    assert (tree / "second").exists() and not (tree / "first").exists()


def test_an_item_without_commits_among_them_causes_no_conflict(bench):
    yard = Yard(bench, land="base", protected=["held"])
    first, store = yard.finish(shared="1"), yard.context().store
    held = yard.finish(after=[first], shared="2", held="1")
    empty = store.add_item("shop", "Look", after=(first,), status="closed", outcome="no-commit")
    bench.prepare(empty.id, [first])
    store.update(empty, branch=f"gtd/{empty.id}", start=bench.start_of(empty.id))
    yard.refine()
    tree = yard.worktree(yard.begin(after=[yard.finish(after=[empty.id], b="1"), held], more="1"))
    assert (tree / "shared").read_text() == "2"


def test_the_work_of_an_item_whose_start_is_unknown_is_not_left_out(bench):
    yard = Yard(bench, land="base")
    after = [yard.finish(adopted="1"), yard.finish(other="1")]
    yard.context().store.update(yard.item(after[0]), start="")
    assert (yard.worktree(yard.begin(after=after, more="1")) / "adopted").exists()


def test_work_of_unknown_start_is_kept_beneath_a_followed_item_too(bench):
    yard = Yard(bench, land="base")
    adopted = yard.finish(adopted="1")
    after = [yard.finish(after=[adopted], above="1"), yard.finish(other="1")]
    yard.context().store.update(yard.item(adopted), start="")
    assert (yard.worktree(yard.begin(after=after, more="1")) / "adopted").exists()


def test_the_second_round_of_an_item_does_not_count_as_landed_with_the_first(bench):
    yard = Yard(bench, land="base", land_style="rebase")
    yard.finish(earlier="1")
    first = yard.begin(a="1")
    bench.commit(yard.worktree(first), b="1")
    yard.enqueue(first)
    yard.refine()
    items.reopen(yard.context(), yard.item(first), "More")
    bench.commit(bench.prepare(first), again="1")
    after = [yard.enqueue(first), yard.finish(other="1")]
    assert (yard.worktree(yard.begin(after=after, more="1")) / "again").exists()
