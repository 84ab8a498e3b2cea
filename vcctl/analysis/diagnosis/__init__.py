"""Why work waits: the verdict and every blocker, from the model of the scheduler."""
