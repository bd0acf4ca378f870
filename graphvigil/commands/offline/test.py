"""`graphvigil test`."""

import logging
import sys
from pathlib import Path

import click

from graphvigil.api.rule_tests import differences
from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.rule_tests import read_tests

log = logging.getLogger(__name__)


@click.command()
@options.config
@options.files
@click.option("--run", "part", metavar="TEXT", default="", help="Only tests with this in the name.")
def command(config: Path, files: tuple[Path, ...], part: str) -> None:
    """Run tests in YAML, each with events and the alerts that it expects of the detectors.

    Exits with 1, and prints the differences, if a test fails. Notifies nobody and touches no state.
    """
    settings = load_settings(config)
    written = [test for path in files for test in read_tests(path, settings)]
    if not (tests := [test for test in written if part in test.name]):
        raise click.BadParameter(f"no test has {part!r} in its name", param_hint="--run")
    failed = 0
    for test in tests:
        lines = differences(test, settings)
        failed += bool(lines)
        click.echo(f"FAILED  {test.name} ({test.place})" if lines else f"ok      {test.name}")
        for line in lines:
            click.echo(f"          {line}")
    click.echo(f"{len(tests) - failed} passed, {failed} failed")
    fired = {alert["detector"] for test in written for alert in test.alerts}
    if untested := [d.name for d in settings.detectors if d.name not in fired]:
        log.info("No test expects an alert of %s.", ", ".join(untested))
    if failed:
        sys.exit(1)
