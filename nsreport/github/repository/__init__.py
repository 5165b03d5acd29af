"""The commits and reports that a job needs, in a shallow checkout."""
