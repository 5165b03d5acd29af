"""`--base-ref`: the previous model is the same specs at another commit."""
