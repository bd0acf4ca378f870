"""Reads and checks the new configuration of a reload, and holds it until it can be applied."""

import logging
from collections.abc import Callable

from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.service.lists import ListFiles
from graphvigil.stream.settings.access import TlsSettings

log = logging.getLogger(__name__)


class Reload:
    """The reload that a service has been asked for, if any. Its settings wait here until the
    detectors that they change are between jobs."""

    def __init__(self, lists: ListFiles) -> None:
        self._lists = lists
        self._read: Callable[[], Settings] | None = None
        self._settings: Settings | None = None
        self.renew_certificate: Callable[[TlsSettings | None], None] = lambda _: None
        """Hands the HTTP server its new certificate."""

    @property
    def wanted(self) -> bool:
        """Whether a reload has been asked for, and is neither applied nor refused."""
        return bool(self._read or self._settings)

    def ask(self, read: Callable[[], Settings]) -> None:
        """Ask for the settings that `read` returns, in place of any that wait. This is safe in a
        signal handler and from any thread."""
        self._read = read

    def settings(self, present: Settings) -> Settings:
        """Return the new settings, which are read if they have not been yet. Raise `InputError` if
        they differ from the `present` ones in what only a restart can change."""
        if read := self._read:
            self._read, self._settings = None, None
            self._settings = self._lists.opened(read(), {})
        new = self._settings
        assert new
        if (new.state, new.http) != (present.state, present.http):
            raise InputError("`state` and `http` change only with a restart")
        if bool(new.tls) != bool(present.tls):
            raise InputError("`tls` is turned on or off only with a restart")
        if read:
            self.renew_certificate(new.tls)
        return new

    def end(self) -> None:
        """Drop the waiting settings, which the service has taken."""
        self._settings = None

    def refuse(self, error: Exception) -> None:
        """Drop the waiting settings, and log the fault that they have."""
        self._settings = None
        cause = error if isinstance(error, InputError) else type(error).__name__
        log.error("The configuration is not reloaded: %s", cause)
