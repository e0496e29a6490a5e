"""The networks of the methods that PanoPose and `ground` are compared with."""
