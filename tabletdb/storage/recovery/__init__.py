"""Loading a tablet from its checkpoint and the commit log."""
