"""The HTML page of `rewrite apply --report`."""
