"""`derive_backward`. Its stages are `tracing`, `tidying`, `statements`, `sizes` and `layout`."""
