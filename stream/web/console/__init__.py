"""The console's pages, scripts and styles, with which reports are drawn too."""

from pathlib import Path

FOLDER = Path(__file__).parent
