"""The machinery behind `Layer`. Nothing here is needed to read or to write a layer."""
