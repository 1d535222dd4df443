"""Arrays and lists of terms, and what lets the op entries compute with them."""
