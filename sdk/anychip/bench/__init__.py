"""`anychip bench`: a model's speed on a backend, each measured in a process of its own."""
