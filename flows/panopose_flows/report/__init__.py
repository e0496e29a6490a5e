"""Metrics files, and reports that are one HTML file which opens offline."""
