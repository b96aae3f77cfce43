"""Keeps METADATA, and decides which server holds which tablet."""

import os

# grpcio, which serves the master's port, otherwise prints a line of its own for each failed TLS handshake.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
