"""What a change would do to the cluster: the model is run with the change and without it."""
