"""Scores of a finished model on other footage, for `panopose evaluate` and the nightly flow."""
