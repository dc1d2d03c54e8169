"""One training loop, and one short file per method."""
