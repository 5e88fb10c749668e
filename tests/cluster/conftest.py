"""The tests that need Nomad share one cluster, and so the xdist group "cluster"."""

from contextlib import closing

import pytest

from tests.support import cluster as clusters
from tests.support.tools import missing
from tests.support.town import TestTown


@pytest.fixture(scope="session")
def nomad(tmp_path_factory):
    if lack := clusters.lacks():
        missing(lack)
    with closing(clusters.Cluster(hidden=[tmp_path_factory.getbasetemp()])) as made:
        yield made.start()


@pytest.fixture
def cluster(nomad):
    yield nomad
    nomad.restore()


@pytest.fixture
def town(tmp_path, cluster):
    """A town whose rig `shop` uses the cluster."""
    made = cluster.admit(TestTown(tmp_path.resolve()))
    made.configure(rigs={"shop": {"executor": "nomad"}}, restart={"stop_grace": "1s"})
    yield made
    cluster.mend()
    made.close()
