"""The stores: a directory, S3 and HDFS."""
