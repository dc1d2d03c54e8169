"""Clone-and-branch, and the search for how many layers to share."""
