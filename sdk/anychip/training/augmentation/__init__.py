"""Random changes to training pictures, which move their boxes and masks with them."""
