"""The earlier models that a run is judged against: other commits, and stored reports."""
