"""`Results`, which rows of it count, and how shards and replicas combine."""
