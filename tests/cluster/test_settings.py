"""The cluster's settings, as people write them."""

from pathlib import Path

import pytest

from gtd import config
from gtd.town.paths import Town


def read(text):
    return config.settings_or_problem(Town(Path("/nowhere")), text.encode())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("attr.cpu.arch = amd64", "attr.cpu.arch = amd64"),
        ("${attr.cpu.arch}==amd64", "attr.cpu.arch = amd64"),
        (" Meta.Rack != two words ", "meta.Rack != two words"),
        ("attr.cpu.numcores>=8", "attr.cpu.numcores >= 8"),
        ("node.unique.name REGEXP ^big", "node.unique.name regexp ^big"),
    ],
)
def test_a_constraint_has_several_spellings(written, meant):
    assert read(f'nomad.constraints = ["{written}"]').nomad.constraints == (meant,)


def test_a_rig_has_the_towns_needs_unless_it_names_its_own():
    settings = read(
        '[nomad]\nadvertise = "TCP://Laptop:7718"\nmemory = "4 GB"\n'
        '[rigs.shop]\nexecutor = "Nomad"\nnomad.cpu = 3000'
    )
    nomad = settings.rig("shop").nomad
    assert (nomad.advertise, nomad.cpu, nomad.memory) == (
        "laptop:7718",
        3000,
        settings.nomad.memory,
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('rigs.shop.executor = "nomad"', "first set nomad.advertise"),
        ('rigs.shop.nomad.advertise = "a:1"', "for the whole town"),
        ('nomad.lease = "1s"', "at least"),
        ('nomad.memory = "1KiB"', "at least"),
        ('nomad.constraints = ["linux"]', "attr.cpu.arch = amd64"),
        *(
            (f'nomad.advertise = "{bad}"', "with a port")
            for bad in ("7718", "laptop", "0.0.0.0:1", "a:0")
        ),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_remedy(text, problem):
    assert problem in read(text)
