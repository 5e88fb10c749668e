from tests.support import sandbox


def test_a_short_storm_breaks_no_promise(private_machine):
    """In a namespace of its own: its audit looks at every process that it can see."""
    size = ["--seed=1", "--faults=50", "--rigs=3", "--polecats=6", "--commits=4", "--pause=0.5"]
    assert "ok      No bystander was signalled" in sandbox.output_of("tests.chaos", *size)
