"""Evidence for the causes that is read off the two graphs and their constants, in any runtime."""
