"""What each command's workers do. Only a worker imports these."""
