"""A small model with a planted fault, which `nsreport demo` finds and repairs."""
