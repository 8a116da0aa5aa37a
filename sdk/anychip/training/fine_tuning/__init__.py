"""Where a run starts from, which layers it holds still, and how fast the others learn."""
