"""Starting Ray and Prefect, and what the user sees of them."""
