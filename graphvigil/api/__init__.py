"""The work behind the Python interface and the commands: score, match, scan, monitor, backtest."""
