"""`tabletdb copy`: a table from Bigtable or HBase."""
