"""The arguments and options that several commands share."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click.core import ParameterSource

from graphvigil.files.config import SettingError, checked
from graphvigil.runtime.dates import Weeks
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.base import Section
from graphvigil.stream.settings.lists import ListsSettings
from graphvigil.stream.settings.tables import Role, TableSettings, TimeUnit

_S = TypeVar("_S", bound=Section)

_UNTOLD = "report", "form", "plot", "scores", "dask"
"""The options that have no bearing on a result."""

FILE = click.Path(path_type=Path, readable=False)
config = click.argument("config", type=FILE)
files = click.argument("files", type=FILE, nargs=-1, required=True)
totals = click.option(
    "--totals", is_flag=True, help="A table's count replaces the node's count for that period."
)
exit_when_idle = click.option(
    "--exit-when-idle", is_flag=True, help="Stop once all input is read and all alerts delivered."
)
scores = click.option(
    "--scores", type=FILE, help="At the end, write the first subgraph detector's scores here."
)
dask = click.option(
    "--dask", metavar="ADDRESS", help="Compute on the cluster of this Dask scheduler."
)


def _own_names(_: object, __: object, pairs: tuple[str, ...]) -> dict[str, str]:
    columns = {role: name for role, _, name in (pair.partition("=") for pair in pairs)}
    if not (all(columns.values()) and columns.keys() <= set(get_args(Role))):
        raise click.BadParameter(f"write ROLE=NAME, with a role of {', '.join(get_args(Role))}")
    return columns


def _lists(_: object, __: object, pairs: tuple[str, ...]) -> ListsSettings:
    files = {name: path for name, _, path in (pair.partition("=") for pair in pairs)}
    if not all(files.values()):
        raise click.BadParameter("write NAME=FILE")
    try:
        return checked(ListsSettings, {"lists": files})
    except SettingError as error:
        raise InputError(f"--list: {error.cause}") from None


lists = click.option(
    "--list",
    "lists",
    multiple=True,
    metavar="NAME=FILE",
    callback=_lists,
    help='The file of a list that the template has as list("NAME").',
)
_TABLES = (
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=NAME",
        callback=_own_names,
        help="A table's own name for a column.",
    ),
    click.option(
        "--where", multiple=True, metavar="COLUMN=VALUE", help="Read only these rows. Or with !=."
    ),
    click.option(
        "--strata", multiple=True, metavar="COLUMN", help="A column that parts a node's counts."
    ),
    click.option(
        "--cumulative/--no-cumulative", default=None, help="Whether counts are running totals."
    ),
    click.option("--timezone", metavar="NAME", help="Of hours, and of times without an offset."),
    click.option("--weeks", type=click.Choice(get_args(Weeks)), help="How week numbers count."),
    click.option(
        "--time-unit", type=click.Choice(get_args(TimeUnit)), help="Of times that are numbers."
    ),
    click.option("--date-format", metavar="PATTERN", help="How dates are written, as %m/%d/%Y."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--missing", multiple=True, metavar="CODE", help="A code for no value, as -99."),
)


def tables(command: Callable[..., None]) -> Callable[..., None]:
    """Add to a command the options that say how tables are read. It gets those that were given as
    one dictionary, `tables`."""

    @wraps(command)
    def gathered(**given: Any) -> None:
        own = {key: given.pop(key) for key in TableSettings.model_fields if key in given}
        own = {key: value for key, value in own.items() if value or value is False}
        checked_options(TableSettings, own)
        command(tables=own, **given)

    for option in reversed(_TABLES):
        option(gathered)
    return gathered


def as_typed(tables: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command-line options that give these settings for reading tables."""
    for key, value in tables.items():
        if key == "columns":
            yield from (f"--column={role}={name}" for role, name in value.items())
        elif key == "cumulative":
            yield "--cumulative" if value else "--no-cumulative"
        else:
            option = key.replace("_", "-")
            yield from (f"--{option}={v}" for v in ([value] if isinstance(value, str) else value))


def as_asked() -> str:
    """Rebuild the current command line as text, to show in an HTML report. Files are named without
    their folders, since a report is passed around."""
    context = click.get_current_context()
    words = ["graphvigil", context.info_name or ""]
    for parameter in context.command.params:
        name = parameter.name or ""
        if context.get_parameter_source(name) == ParameterSource.DEFAULT or name in _UNTOLD:
            continue
        flag = parameter.opts[:1] if isinstance(parameter, click.Option) else []
        given = context.params[name]
        given = tuple(map("=".join, given.items())) if isinstance(given, dict) else given
        for value in given if isinstance(given, tuple) else [given]:
            if isinstance(value, bool):
                words += flag if value else parameter.secondary_opts
            elif value is not None:
                words += [*flag, value.name if isinstance(value, Path) else str(value)]
    return shlex.join(words)


def _report_path(_: object, __: object, path: Path | None) -> Path | None:
    """Check the path of `--report` before the long work. Requiring `.html` also keeps it from
    overwriting an input."""
    if path and not (path.suffix.lower() in (".html", ".htm") and path.parent.is_dir()):
        raise click.BadParameter(f"{path} must be an .html file in a folder that exists")
    return path


report = click.option(
    "--report",
    type=FILE,
    metavar="FILE.html",
    callback=_report_path,
    help="Also write the result as one page, with pictures.",
)
output_format = click.option(
    "--format", "form", type=click.Choice(["table", "json", "csv"]), default="table"
)
alert_format = click.option(
    "--format", "form", type=click.Choice(["json", "table", "csv"]), default="json"
)


def cluster_at(address: str | None) -> Executor | None:
    """Connect to the Dask scheduler at an address, if one is given, until the command ends."""
    if not address:
        return None
    from graphvigil.stream.service.dask import DaskExecutor  # which loads the solver

    return click.get_current_context().with_resource(DaskExecutor(address))


def checked_options(section: type[_S], given: Mapping[str, Any]) -> _S:
    """Validate a command's options as a section of the configuration, naming the option in any
    error."""
    try:
        return checked(section, {key: value for key, value in given.items() if value is not None})
    except SettingError as error:
        option = "".join(f"--{str(key).replace('_', '-')}: " for key in error.keys[:1])
        raise InputError(option + error.cause) from None
