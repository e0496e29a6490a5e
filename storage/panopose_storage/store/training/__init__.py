"""What training reads of a store: which frames, their labels and features, and the stream that brings them."""
