"""Profiles, experiments, stored results and the command line."""
