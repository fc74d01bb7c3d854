"""The files that remx reads and writes."""
