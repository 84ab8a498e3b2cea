"""Why jobs fail, and which nodes make them fail."""
