"""Tables, formats and live screens."""
