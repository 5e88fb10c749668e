from tests.support import sandbox
from tests.support.tools import missing
from tests.writes import tracer


def test_a_sample_of_faults_breaks_no_promise_and_a_broken_order_does(private_machine):
    """In a namespace of its own, where it gives a victim's pid to a bystander."""
    if not tracer.is_possible():
        missing("needs ptrace on Linux for x86-64")
    printed = sandbox.output_of("tests.writes", "--route=base", "--sample=1", "--seed=1")
    assert "held: power cut" in printed and "The audit notices" in printed
