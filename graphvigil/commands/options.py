"""Arguments that several commands take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from graphvigil.files.config import SettingError, checked, load_settings
from graphvigil.stream.config import Role, Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.service.dask import Cluster
from graphvigil.stream.settings.base import Section

_S = TypeVar("_S", bound=Section)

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


columns = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_own_names,
    help="A table's own name for a column.",
)


def _report_path(_: object, __: object, path: Path | None) -> Path | None:
    """Checked before the long work. The suffix also keeps it from overwriting an input."""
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


def settings_with(config: Path, columns: Mapping[str, str]) -> Settings:
    settings = load_settings(config)
    return settings.model_copy(update={"columns": {**settings.columns, **columns}})


def cluster_at(address: str | None) -> Cluster | None:
    """It is closed when the command ends."""
    return click.get_current_context().with_resource(Cluster(address)) if address else None


def checked_options(section: type[_S], given: Mapping[str, Any]) -> _S:
    """Holds options to the same rules as the configuration's keys of the same names."""
    try:
        return checked(section, {key: value for key, value in given.items() if value is not None})
    except SettingError as error:
        option = "".join(f"--{str(key).replace('_', '-')}: " for key in error.keys[:1])
        raise InputError(option + error.cause) from None
