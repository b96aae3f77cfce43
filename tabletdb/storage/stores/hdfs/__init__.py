"""The HDFS store, on Hadoop's own client."""
