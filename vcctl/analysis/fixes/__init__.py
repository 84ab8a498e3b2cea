"""Changes that would start a blocked gang, each tried in the model before it is offered."""
