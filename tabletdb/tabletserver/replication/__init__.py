"""Ships a tablet's changes to its table's replicas in other clusters, and takes in theirs."""
