"""The command line. Results go to standard output, and all else to standard error."""

import importlib
import io
import logging
import sys
from typing import Any

import click

from graphvigil.stream.errors import InputError

COMMANDS = {
    "demo": "Run the whole service on a simulated network, with no broker.",
    "init": "Look at your files, and write a configuration for them.",
    "run": "Run the service.",
    "load": "Apply what is new in tables to the state, and deliver the new alerts.",
    "replay": "Run the detectors over event files or tables.",
    "test": "Check that the detectors raise the alerts that test files expect.",
    "backtest": "Measure how often the detectors alert, and what they would find.",
    "why": "Say why a node raised no alert, and what would have.",
    "send": "Publish event files or tables to Kafka.",
    "check": "Validate a configuration.",
    "notify-test": "Send a test alert to subscriptions.",
    "rejected": "List the records that were set aside, or feed them in again.",
    "parked": "List the alerts that a receiver refused, or send them again.",
    "backup": "Copy the state of a service, which may be running.",
    "restore": "Put a backup into an empty state.",
    "compile": "Compile now what the commands would compile at their first use.",
    "match": "List the matches of a rule in a history of edges, once.",
    "score": "Rank the matches of a template once.",
    "scan": "Find the connected regions with too many events, once.",
}
_OFFLINE = {"why", "init", "replay", "test", "backtest", "match", "score", "scan"}
_COMPUTING = _OFFLINE | {"demo", "run", "load", "check", "compile"}


class _Commands(click.Group):
    """The group of all commands, which imports a command's module only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        folder = "offline" if cmd_name in _OFFLINE else "service"
        name = cmd_name.replace("-", "_")
        module = importlib.import_module(f"graphvigil.commands.{folder}.{name}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            message, *pointer = str(error).split("\n")
            logging.getLogger(__name__).error("%s", message)
            for line in pointer:
                logging.getLogger(__name__).info("%s", line)
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphvigil")
@click.option("-v", "--verbose", is_flag=True, help="Also show the Kafka client's own log.")
@click.pass_context
def main(ctx: click.Context, verbose: bool) -> None:
    """Watch a changing graph, and learn which part of it has turned strange, and why."""
    from graphvigil.terminal import start_logging

    if ctx.obj:  # the program's entry has passed it, so the process is ours alone
        ctx.obj(computes=ctx.invoked_subcommand in _COMPUTING)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Whatever the locale, as JSON is.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    ctx.with_resource(start_logging(verbose, timestamps=ctx.invoked_subcommand == "run"))
