"""A loaded tablet: its data, checkpoints, ledger and purges."""
