"""What the cluster has: its objects cut down to records, and what their labels mean."""
