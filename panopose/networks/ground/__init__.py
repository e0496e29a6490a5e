"""The networks of the method `ground`."""
