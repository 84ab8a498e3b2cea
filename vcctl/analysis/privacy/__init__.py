"""Making a snapshot fit to hand to someone else: `stripping` drops secrets, `anonymizing` replaces names."""
