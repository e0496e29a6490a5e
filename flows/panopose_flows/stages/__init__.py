"""The stages of a run. Each knows from its own files what is done already."""
