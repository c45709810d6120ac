"""The test kit. pytest loads `plugin` at every start, so this package imports nothing itself."""
