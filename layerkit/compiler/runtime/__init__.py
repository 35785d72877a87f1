"""Loads machine code into this process, points it at arrays, and lends it threads."""
