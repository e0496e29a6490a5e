"""What can be told of footage before it is tracked: masks, motion and the projection."""
