"""Checks arrays, data frames and streams once, and offers them all as a `Feed` of `Rows`."""
