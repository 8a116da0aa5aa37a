"""The hot paths, each beside its peers. Run them with `make bench`."""
