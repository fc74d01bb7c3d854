"""Ordering, threads, forks, and a system that refuses."""
