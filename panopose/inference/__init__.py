"""A loaded model, and what is made of its predictions."""
