"""Tests that only a GPU needs, which run beside the conformance suite."""
