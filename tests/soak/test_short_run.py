from tests.soak.__main__ import growth
from tests.soak.shifts import Level
from tests.support import sandbox


def test_a_short_soak_lands_everything_and_gives_all_back(private_machine):
    """In a namespace of its own, where it can count all processes."""
    # Three shifts: a watcher that was replaced in the first has not opened all its files yet.
    size = ["--seed=1", "--items=12", "--shifts=3", "--minutes=0", "--fault-every=3", "--keep=2"]
    assert "All 12 items have landed once" in sandbox.output_of("tests.soak", *size)


def test_each_kind_of_growth_is_a_complaint():
    level = Level(frozenset({7}), 2500, 10**8, 50, 20, *[2 * 10**7] * 5)
    later = level._replace(items=5000)
    assert [*growth(level, later._replace(store=level.store + 8 * 10**6))] == []
    assert [*growth(level, level._replace(store=level.store + 8 * 10**6))]
    for name in Level._fields[2:]:
        (complaint,) = growth(level, later._replace(**{name: 2 * getattr(level, name)}))
        assert complaint.startswith(name)
    assert [*growth(level, level._replace(pids=frozenset({8})))]
