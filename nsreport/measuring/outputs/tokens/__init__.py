"""What is measured of a model that scores or writes tokens."""
