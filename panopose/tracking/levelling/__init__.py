"""Which way is down, and how long a metre is."""
