"""Items on the workers of a real Nomad cluster, while nothing fails."""

import pytest

from tests.support.town import wait_for

pytestmark = pytest.mark.xdist_group("cluster")
ADA = "shop/polecats/ada"


def test_an_item_is_set_up_done_and_checked_on_a_worker_and_lands(town, cluster):
    source = town.add_rig(files={".gitignore": ".env\nbuilt\n"})
    (source / ".env").write_text("secret\n")
    where = 'echo "$0 $(hostname)" >>"$MARKS/where"'
    rig = {
        "copy": [".env"],
        "setup": ["sh", "-c", f"cp .env built; {where}", "setup"],
        "verify": ["sh", "-c", f"grep -q secret built && {where}", "verify"],
        "land": "branch",
    }
    town.configure(rigs={"shop": rig})
    town.up()
    item = town.sling("commit work $(hostname); gtctl done --summary 'from afar'")

    wait_for(lambda: town.item(item).phase == "landed", "the landing", 40)
    host = town.git(source, "show", "gtd-landed:work")
    assert host in cluster.workers
    print(town.marked("where"))
    assert town.item(item).summary == "from afar"
    wait_for(lambda: not cluster.jobs(), "its jobs to be removed")
