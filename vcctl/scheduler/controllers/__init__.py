"""What controllers and the API server make of objects. Pure functions, which need no session."""
