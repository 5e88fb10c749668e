"""Runs a command again and again beside busy processes, until it fails or has passed enough."""

import multiprocessing
import os
import subprocess
import sys
import time

import click


def _spin(parent):
    while os.getppid() == parent:
        pass


@click.command(context_settings={"show_default": True})
@click.option("--times", type=click.IntRange(1), default=10, help="Passes in a row.")
@click.option("--load", type=click.IntRange(0), default=os.cpu_count(), help="Busy processes.")
@click.argument("command", nargs=-1, required=True)
def main(times, load, command):
    """Show that COMMAND passes many times in a row on a busy machine."""
    for _ in range(load):
        multiprocessing.get_context("fork").Process(
            target=_spin, args=[os.getpid()], daemon=True
        ).start()
    for number in range(1, times + 1):
        began = time.monotonic()
        if subprocess.run(command).returncode:
            sys.exit(f"Run {number} of {times} failed.")
        print(f"Run {number} of {times} passed in {time.monotonic() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
