"""What the API server would refuse, for when it cannot be asked."""
