"""One small module for each command: options in, one call, one result out."""
